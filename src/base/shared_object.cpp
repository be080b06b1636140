#include "base/shared_object.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/descriptor.h"
#include "base/error.h"

namespace ingot {
namespace {

// dlopen returns the library that it loaded before if it is given the same path again, and descriptor numbers are
// reused. To make the path unique, the bits of the file's inode are spelled in components that don't change its
// meaning: "./" and "/".
std::string unique_path(const Descriptor& file, ino_t inode) {
  std::string path = "/proc/self/fd/";
  for (; inode != 0; inode >>= 1) path += (inode & 1) != 0 ? "./" : "/";
  return path + std::to_string(file.number());
}

}  // namespace

SharedObject load_shared_object(std::string_view bytes) {
  const Descriptor file(memfd_create("ingot-kernel", MFD_CLOEXEC));
  struct stat status {};
  if (!file || !file.write_all(bytes) || fstat(file.number(), &status) != 0) fail("{}", system_reason());
  SharedObject loaded(dlopen(unique_path(file, status.st_ino).c_str(), RTLD_NOW | RTLD_LOCAL), dlclose);
  if (!loaded) fail("{}", dlerror());
  return loaded;
}

bool is_on_noexec_mount(const std::filesystem::path& path) {
  struct statvfs status {};
  return statvfs(path.c_str(), &status) == 0 && (status.f_flag & ST_NOEXEC) != 0;
}

}  // namespace ingot
