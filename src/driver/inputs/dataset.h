// Datasets: the files that they consist of, and the names that `ingot dataset` gives them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/reporter.h"

namespace ingot {

struct DatasetFile {
  std::string name;  // Its path within the folder. Empty if the dataset is this one file.
  uint64_t size = 0;
  std::string hash;
};

struct Dataset {
  std::filesystem::path path;      // Absolute.
  std::vector<DatasetFile> files;  // In the order of their names, and never none.

  // Whether it is one file with the samples stacked, rather than a folder with a file for each.
  bool is_stacked() const { return files.front().name.empty(); }
  std::filesystem::path path_of(const DatasetFile& file) const { return is_stacked() ? path : path / file.name; }
  uint64_t bytes() const;
  // Of the files' names and contents, wherever they lie.
  std::string hash() const;
};

// Reads only the files that have changed since its manifest was cached, or all of them to `refresh` that.
Dataset scan_dataset(const std::filesystem::path& path, bool refresh, Reporter& reporter);

struct NamedDataset {
  std::string name;
  std::filesystem::path path;
  std::string damage;  // Why the name's file can't be read, in which case there is no path.
};

// A name that stands for another path is refused.
Dataset add_dataset(const std::string& name, const std::filesystem::path& path, bool refresh, Reporter& reporter);
// Forgets the name, and returns the path, whose files stay. It is empty if the name was damaged.
std::filesystem::path remove_dataset(const std::string& name);
std::vector<NamedDataset> list_datasets();

// What --dataset means: a name or a path.
std::filesystem::path find_dataset(const std::string& name_or_path);

}  // namespace ingot
