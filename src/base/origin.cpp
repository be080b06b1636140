#include "base/origin.h"

#include "base/format.h"

namespace ingot {

std::string describe(const Origin& origin) {
  std::string text = origin.op_type;
  if (!origin.node.empty()) text += strformat(" '{}'", origin.node);
  if (!origin.module_path.empty()) text += strformat(" (torch module {})", origin.module_path);
  return text;
}

std::string short_name(const Origin& origin) {
  if (!origin.module_path.empty()) return origin.module_path;
  return origin.node.empty() ? origin.op_type : origin.node;
}

}  // namespace ingot
