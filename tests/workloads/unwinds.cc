// For each line of stdin, throws exceptions through `work` and prints what became of them.

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#define PROBED extern "C" __attribute__((noipa))

static long destroyed;

struct Guard {
    ~Guard() { destroyed++; }
};

PROBED long check(long n) {
    if (n % 10 == 3)
        throw std::runtime_error("three");
    return n;
}

PROBED long work(long n) {
    Guard guard;
    return 2 * check(n);
}

// Its second return is reached only by an exception.
PROBED long catcher(long n) {
    try {
        return work(n);
    } catch (const std::exception &) {
        return -1;
    }
}

PROBED long parse(const char *text) {
    return strtol(text, nullptr, 10);
}

int main() {
    for (char line[16]; std::fgets(line, sizeof line, stdin);) {
        long sum = parse("0");
        for (long n = 0; n < 20; n++)
            sum += catcher(n);
        std::printf("sum %ld, destroyed %ld\n", sum, destroyed);
    }
    return 7;
}
