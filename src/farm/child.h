// A child process that is watched while it runs, and never outlives its parent.
#pragma once

#include <sys/types.h>

#include "base/descriptor.h"
#include "base/process.h"

namespace ingot::farm {

struct ChildOptions {
  std::vector<std::string> command;  // The first word is a path.
  // Entries of the form "NAME=value". From the parent, the child inherits only what compiling needs.
  std::vector<std::string> environment;
  std::filesystem::path folder;  // Empty for the parent's.
  int output = -1;               // A descriptor for stdout and stderr, or -1 for the parent's.
};

// The child leads a process group. The whole group is killed when this object is destroyed, or when this process dies.
class Child {
 public:
  explicit Child(const ChildOptions& options);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // Returns nothing while the child is still running.
  std::optional<ProcessResult> poll() const;
  // Returns the anonymous memory of the whole process group, in bytes.
  int64_t memory_bytes() const;

 private:
  pid_t pid_ = 0;
  pid_t guard_ = 0;
  Descriptor lifeline_;
};

}  // namespace ingot::farm
