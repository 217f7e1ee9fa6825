// Sorts, counts and matches words for as many milliseconds as it is told, in much inlined code.
#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <map>
#include <random>
#include <regex>
#include <string>
#include <unordered_map>
#include <vector>

int main(int, char **argv)
{
    std::mt19937 random;
    const std::regex pattern("(1|3)+[5-9]*0");
    long found = 0;
    while (std::clock() / (CLOCKS_PER_SEC / 1000) < std::atol(argv[1])) {
        std::vector<std::string> words(2000);
        std::generate(words.begin(), words.end(), [&] { return std::to_string(random() % 100000); });
        std::sort(words.begin(), words.end());
        std::map<std::string, int> ordered;
        std::unordered_map<std::string, int> hashed;
        for (const auto &word : words)
            found += ++ordered[word] + ++hashed[word] + std::regex_search(word, pattern);
    }
    return found == 0;
}
