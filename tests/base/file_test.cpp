#include "base/file.h"

#include <sys/stat.h>
#include <sys/wait.h>

#include "support/errors.h"

namespace ingot::test {
namespace {

TEST(File, AppearsOnlyWhenCommitted) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "new folder" / "é.txt";
  write_file(path, "old");
  {
    AtomicFile abandoned(path);
    abandoned.write("new");
    EXPECT_EQ(map_file(path).text(), "old");
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(path.parent_path()), {}), 1);
  write_file(path, "");
  EXPECT_EQ(map_file(path).size(), 0);
}

TEST(File, AForkedChildLeavesItsParentsTemporariesAlone) {
  auto folder = std::make_unique<TemporaryFolder>();
  const pid_t child = fork();
  if (child == 0) {
    folder.reset();
    _exit(0);
  }
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  EXPECT_TRUE(exists(folder->path()));
}

TEST(File, ErrorsNameThePathAndTheReason) {
  const TemporaryFolder folder;
  EXPECT_ERROR(map_file(folder.path() / "absent"), "absent: No such file or directory");
  EXPECT_ERROR(map_file(folder.path()), "it is a folder");
  EXPECT_ERROR(write_file(folder.path(), "x"), "it is a folder");
  ASSERT_EQ(mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_ERROR(map_file(folder.path() / "pipe"), "not a regular file");
  EXPECT_ERROR(write_file(folder.path() / "pipe", "x"), "not a regular file");
}

TEST(File, ReleasingPagesChangesNoBytes) {
  const TemporaryFolder folder;
  const std::string text(1 << 20, 'x');
  write_file(folder.path() / "file", text);
  for (const Bytes& bytes : {map_file(folder.path() / "file"), Bytes::copy_of(text)}) {
    release_pages(bytes.slice(300'001, 400'000));
    release_pages(bytes);
    EXPECT_TRUE(bytes.text() == text);
  }
}

TEST(File, ATemporaryFolderTakesItsContentsWithIt) {
  std::filesystem::path path;
  {
    const TemporaryFolder folder;
    path = folder.path();
    write_file(path / "a" / "b", "x");
  }
  EXPECT_FALSE(exists(path));
}

}  // namespace
}  // namespace ingot::test
