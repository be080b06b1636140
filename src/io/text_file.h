// Turns a file's bytes into text, with iconv.
//
// The encoding follows from a byte order mark, and is never guessed from the content. These files are nearly all ASCII,
// and a statistical detector such as uchardet takes UTF-8 with a few accents for some other code page.
#pragma once

#include <string>
#include <string_view>

#include "base/reporter.h"

namespace ingot {

// A file's text without a byte order mark, and converted from the UTF-16 that one announces. If its lines all end in a
// lone CR, they get LF. A file that is empty, too large or not text is refused as "`label` is not `expected`".
std::string decode_text(std::string_view bytes, std::string_view label, std::string_view expected);

// For what a spreadsheet may have saved: text that isn't UTF-8 is converted from Windows-1252, with a note.
std::string decode_code_page(std::string_view text, std::string_view label, Reporter& reporter);

}  // namespace ingot
