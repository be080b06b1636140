#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/file.h"
#include "base/process.h"
#include "driver/inputs/dataset.h"
#include "io/data_folder.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

// Each registered name is a file that holds this line and then the dataset's path, which may have any byte. The digit
// is the format's version.
constexpr std::string_view kHeader = "ingot-dataset 1\n";
constexpr size_t kLongestName = 100;

bool is_name(std::string_view text) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '.' || c == '_' || c == '-'; };
  return !text.empty() && text.size() <= kLongestName && std::ranges::all_of(text, allowed) && text[0] != '.' &&
         text[0] != '-';
}

std::optional<fs::path> names_folder() {
  const std::optional<fs::path> folder = user_data_folder();
  return folder ? std::optional(*folder / "datasets") : std::nullopt;
}

std::optional<fs::path> path_named(const std::string& name) {
  const std::optional<fs::path> folder = names_folder();
  if (!folder || !is_name(name) || !exists(*folder / name)) return std::nullopt;
  const Bytes entry = map_file(*folder / name);
  if (!entry.text().starts_with(kHeader) || !entry.text().substr(kHeader.size()).starts_with('/')) {
    fail("{} is damaged, or is from a later release of Ingot; upgrade, or run `ingot dataset remove {}`",
         (*folder / name).string(), name);
  }
  return entry.text().substr(kHeader.size());
}

std::optional<NamedDataset> look_up(const std::string& name) {
  try {
    const std::optional<fs::path> path = path_named(name);
    return path ? std::optional(NamedDataset{name, *path}) : std::nullopt;
  } catch (const Error& error) {
    return NamedDataset{.name = name, .damage = error.what()};
  }
}

std::string known_names() {
  const std::vector<NamedDataset> all = list_datasets();
  return all.empty() ? "there are none" : "there is: " + join(all, ", ", [](const auto& one) { return one.name; });
}

}  // namespace

Dataset add_dataset(const std::string& name, const fs::path& path, bool refresh, Reporter& reporter) {
  if (!is_name(name)) {
    fail(
        "a dataset's name is up to {} letters, digits, '_', '.' and '-', and starts with neither of the last two, but "
        "got '{}'",
        kLongestName, name);
  }
  const std::optional<fs::path> folder = names_folder();
  if (!folder) fail("there is nowhere to keep the name, since HOME is not set; set INGOT_DATA_DIR");
  if (const std::optional<fs::path> taken = path_named(name);
      taken && weakly_canonical(*taken) != weakly_canonical(path)) {
    fail("'{0}' already names {1}; run `ingot dataset remove {0}` first", name, taken->string());
  }
  Dataset dataset = scan_dataset(path, refresh, reporter);
  write_file(*folder / name, std::string(kHeader) + dataset.path.string());
  return dataset;
}

fs::path remove_dataset(const std::string& name) {
  const std::optional<fs::path> folder = names_folder();
  const std::optional<NamedDataset> named = look_up(name);
  if (!folder || !named) fail("no dataset is named '{}' ({})", name, known_names());
  fs::remove(*folder / name);
  return named->path;
}

std::vector<NamedDataset> list_datasets() {
  std::vector<NamedDataset> datasets;
  const std::optional<fs::path> folder = names_folder();
  if (!folder || !exists(*folder)) return datasets;
  for (const fs::directory_entry& entry : fs::directory_iterator(*folder)) {
    if (const std::optional<NamedDataset> named = look_up(entry.path().filename())) datasets.push_back(*named);
  }
  std::ranges::sort(datasets, {}, &NamedDataset::name);
  return datasets;
}

fs::path find_dataset(const std::string& name_or_path) {
  const std::optional<fs::path> named = path_named(name_or_path);
  const fs::path path = name_or_path;
  if (!exists(path)) {
    if (!named && is_name(name_or_path))
      fail("'{}' is neither a path nor a dataset's name ({})", name_or_path, known_names());
    return named.value_or(path);
  }
  if (named && weakly_canonical(*named) != canonical(path)) {
    fail("'{0}' is both a dataset's name and a path here; pass ./{0} or {1}", name_or_path, named->string());
  }
  return path;
}

}  // namespace ingot
