#include "farm/worker/task_log.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/error.h"
#include "farm/protocol.h"

namespace ingot::farm {
namespace {

constexpr int64_t kPieceBytes = 16 << 10;
constexpr int64_t kMostWritten = 64 << 20;
constexpr std::string_view kErrorLead = "\nerror: ";

}  // namespace

// The log is kept in memory, so that a full disk can still be reported.
TaskLog::TaskLog() : file_(memfd_create("ingot-log", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  if (!file_ || fcntl(file_.number(), F_SETFL, O_APPEND) != 0) fail("can't make a log: {}", system_reason());
}

void TaskLog::add(std::string_view line) const { file_.write_all(strformat("{}\n", line)); }

void TaskLog::use_names(OwnNames names) {
  const std::lock_guard lock(mutex_);
  names_ = std::move(names);
}

std::string TaskLog::read(int64_t offset, int64_t most) const {
  std::string bytes(most, '\0');
  bytes.resize(std::max<ssize_t>(0, pread(file_.number(), bytes.data(), bytes.size(), offset)));
  return bytes;
}

void TaskLog::cut_piece() {
  // A command that prints without end must not fill the memory.
  if (lseek(file_.number(), 0, SEEK_END) > kMostWritten) fcntl(file_.number(), F_ADD_SEALS, F_SEAL_GROW);
  if (is_full_ || !piece_.empty()) return;
  std::string bytes = read(read_, end_ ? std::clamp<int64_t>(*end_ - read_, 0, kPieceBytes) : kPieceBytes);
  if (const size_t end = bytes.rfind('\n') + 1; end > 0 || std::ssize(bytes) < kPieceBytes) bytes.resize(end);
  if (!end_) bytes.resize(std::min(bytes.size(), ("\n" + bytes).find(kErrorLead)));
  read_ += std::ssize(bytes);
  piece_ = as_text(names_.put_into(bytes));
  constexpr std::string_view kCut = "the rest of the log is left out\n";
  is_full_ = sent_ + std::ssize(piece_) + std::ssize(kCut) > kMostLogBytes;
  if (is_full_) piece_ = kCut;
}

void TaskLog::flush(const std::function<void(const Json&)>& send) {
  const std::lock_guard lock(mutex_);
  cut_piece();
  do {
    send({{"log", piece_}, {"log_offset", sent_}});
    sent_ += std::ssize(std::exchange(piece_, {}));
    cut_piece();
  } while (!piece_.empty());
}

TaskLog::Message TaskLog::find_last_error() const {
  const int64_t start = std::max<int64_t>(0, lseek(file_.number(), 0, SEEK_END) - kMostLogBytes);
  const std::string tail = read(start, kMostLogBytes);
  const size_t at = tail.rfind(kErrorLead);
  if (at == std::string::npos) return {};
  const std::string message = tail.substr(at + kErrorLead.size());
  return {start + static_cast<int64_t>(at) + 1, names_.put_into(message.substr(0, message.find_last_not_of('\n') + 1))};
}

std::string TaskLog::last_error() {
  const std::lock_guard lock(mutex_);
  return find_last_error().text;
}

void TaskLog::close(std::string_view reported) {
  const std::lock_guard lock(mutex_);
  const Message error = find_last_error();
  end_ = !reported.empty() && as_text(error.text) == reported ? error.offset : lseek(file_.number(), 0, SEEK_END);
}

}  // namespace ingot::farm
