// A chat loop that needs only a package's runtime. Each line of its input has the token ids of one turn, and each line
// of its output those of the answer. An application puts its tokenizer on either side.
#include <ingot/generator.h>

#include <cstdint>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: chat PACKAGE/lib/model.engine < turns\n";
    return 2;
  }
  try {
    const ingot::Engine engine(argv[1]);
    ingot::Generator generator(engine);
    ingot::GenerationOptions options;
    options.max_new_tokens = 128;

    std::vector<std::int64_t> conversation;
    for (std::string line; std::getline(std::cin, line);) {
      std::istringstream turn(line);
      for (std::int64_t token = 0; turn >> token;) conversation.push_back(token);
      if (!turn.eof()) throw ingot::Error("a turn is token ids with spaces between them, not '" + line + "'");

      generator.start({ingot::Prompt{conversation}}, options);
      const ingot::Answer& answer = generator.answer();
      while (generator.next()) std::cout << answer.tokens.back() << ' ' << std::flush;
      std::cout << '\n' << std::flush;
      std::cerr << answer.cached_tokens << " of " << conversation.size() << " tokens came from the cache\n";
      conversation.insert(conversation.end(), answer.tokens.begin(), answer.tokens.end());
    }
  } catch (const ingot::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
