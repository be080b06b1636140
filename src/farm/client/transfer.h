// Moves files to and from a router. Transfers stream, resume where they broke off, and are checked against the file's
// hash.
#pragma once

#include "farm/client/client.h"
#include "farm/protocol.h"

namespace ingot::farm {

// A callback that gets the number of bytes done so far. It may throw to stop the transfer.
using Advance = std::function<void(int64_t done)>;

FileId identify_file(const std::filesystem::path& path, const Advance& advance);

// The file's hash is appended to `route`.
void upload(Client& client, const std::string& route, const std::filesystem::path& path, const FileId& file,
            const Advance& advance);

// Until it is complete, the file has a temporary name beside `path`. A later call resumes from that file.
void download(Client& client, const std::string& route, const FileId& file, const std::filesystem::path& path,
              const Advance& advance);

}  // namespace ingot::farm
