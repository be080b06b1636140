// Where the router keeps the content of files, under names of its own choice. An object never changes.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "farm/file_reader.h"

namespace ingot::farm {

// For any thread, and any number of routers. What a call has stored survives a crash. Failures are Refusals.
class Storage {
 public:
  virtual ~Storage() = default;

  virtual void put(const std::string& object, FileRange content) = 0;

  // Returns the upload's name.
  virtual std::string begin_parts(const std::string& object) = 0;
  // Parts count from 0. Returns a receipt.
  virtual std::string put_part(const std::string& object, const std::string& upload, int64_t part,
                               FileRange content) = 0;
  // Does nothing if they have been joined already.
  virtual void join_parts(const std::string& object, const std::string& upload,
                          const std::vector<std::string>& receipts) = 0;

  // Refuses with `gone` if there is no such object.
  virtual std::string read(const std::string& object, int64_t offset, int64_t size) = 0;
  // Removes the object, and also the parts of `upload` unless that is empty. It is no error if either is missing.
  virtual void remove(const std::string& object, const std::string& upload) = 0;
};

std::unique_ptr<Storage> open_folder_storage(const std::filesystem::path& folder);
// s3://BUCKET[/PREFIX], with the endpoint, the region and the credentials from AWS's usual variables.
std::unique_ptr<Storage> open_s3_storage(const std::string& url);

}  // namespace ingot::farm
