// A few lines that keep a compiler busy for seconds.
#include <regex>

int main(int, char **words) { return std::regex_match(words[1], std::regex(words[2])); }
