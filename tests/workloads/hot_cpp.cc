// The chain of hot.c, through a class, a template and a namespace.
#include <ctime>

namespace shop {
volatile long sink;

template <typename Number> [[gnu::always_inline]] inline void mix(Number rounds)
{
    for (Number round = 0; round < rounds; round++) sink = sink + round;
}

struct Cart {
    [[gnu::noinline]] void inner() const { mix(rounds), sink = 1; }
    [[gnu::always_inline]] void middle() const { inner(), sink = 2; }
    [[gnu::noinline]] void outer() const
    {
        while (std::clock() < CLOCKS_PER_SEC * 3 / 10)
            middle();
    }
    long rounds;
};
}

int main(int argc, char **)
{
    shop::Cart{1000000L * argc}.outer();
    return 0;
}
