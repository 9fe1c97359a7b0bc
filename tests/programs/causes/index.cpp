// Counts words. Most of its time is in the standard library, under the line marked as the cause.
#include <algorithm>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

namespace search {

class Index {
    std::vector<std::string> words;

public:
    void add(const std::string &word) { words.push_back(word); }

    size_t distinct() const {
        std::map<std::string, int> counts;
        for (const auto &word : words)
            ++counts[word]; // the cause
        return counts.size();
    }
};

} // namespace search

int main() {
    search::Index index;
    for (unsigned number = 0; number < 400000; number++)
        index.add("a rather long word, number " + std::to_string(number * 2654435761u % 100003));
    std::printf("%zu\n", index.distinct() + index.distinct());
}
