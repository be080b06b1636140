#pragma once

#include <filesystem>
#include <optional>

namespace ingot {

// $INGOT_DATA_DIR, else ingot/ in the user's XDG data folder. Nothing if there is no HOME either.
std::optional<std::filesystem::path> user_data_folder();

}  // namespace ingot
