// Overloads, templates, classes and strings, for probes.
#include <string>
#include <string_view>

#define KEPT __attribute__((noinline))
#define USE(value) __asm__ volatile("" : : "g"(value) : "memory")

namespace shop {
struct Owned { std::string owner; };
struct Cart : Owned {
    int items = 3;
    KEPT void add(int count) { USE(this); USE(count); }
    KEPT void add(double, long count) { USE(this); USE(count); }
    KEPT std::string greet(const std::string &who, std::string_view how) { return who + std::string(how); }
};
template <class A, class B> KEPT void pair(A first, B second) { USE(first); USE(second); }
}

int main() {
    volatile int five = 5;
    shop::Cart cart;
    cart.owner = "an owner whose name is long";
    cart.add(five);
    cart.add(0.5, -five * (1L << 33));
    USE(cart.greet("Ada", std::string_view("hello there", five)).size());
    shop::pair<int, char>(five, five);
    shop::pair<long, long>(-five, five);
}
