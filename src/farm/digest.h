// Identifiers: SHA-256 hashes for files, and random digits for everything else.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace ingot::farm {

class Sha256 {
 public:
  Sha256();
  void add(std::string_view piece);
  // Returns the hash as 64 hexadecimal digits. The object can't be used afterwards.
  std::string finish();

 private:
  std::shared_ptr<void> state_;
};

std::string sha256(std::string_view bytes);

// From the system's secure generator.
std::string random_hex(size_t digits);

// Whether it is that many lower-case hexadecimal digits.
bool is_hex(std::string_view text, size_t digits);

}  // namespace ingot::farm
