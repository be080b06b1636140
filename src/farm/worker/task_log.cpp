#include "farm/worker/task_log.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/error.h"
#include "farm/protocol.h"

namespace ingot::farm {
namespace {

constexpr int64_t kPieceBytes = 16 << 10;
constexpr int64_t kMostWritten = 64 << 20;

}  // namespace

// In memory, so that a full disk can still be reported.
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
  std::string bytes = read(read_, kPieceBytes);
  if (const size_t end = bytes.rfind('\n') + 1; end > 0 || std::ssize(bytes) < kPieceBytes) bytes.resize(end);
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

std::string TaskLog::last_error() {
  const std::lock_guard lock(mutex_);
  constexpr std::string_view kLead = "\nerror: ";
  const int64_t start = std::max<int64_t>(0, lseek(file_.number(), 0, SEEK_END) - kMostLogBytes);
  const std::string tail = read(start, kMostLogBytes);
  const size_t at = tail.rfind(kLead);
  if (at == std::string::npos) return "";
  const std::string message = tail.substr(at + kLead.size());
  return names_.put_into(message.substr(0, message.find_last_not_of('\n') + 1));
}

}  // namespace ingot::farm
