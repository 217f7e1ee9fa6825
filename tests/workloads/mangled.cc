// A call chain of C++ names that ends in lseek(1000, 0).
#include <unistd.h>

namespace shop {
volatile int sink;

template <typename T> struct Cart {
    __attribute__((noipa)) void operator+=(T item) { sink = lseek(1000, item, SEEK_SET); }
};

__attribute__((noipa)) static void fill(Cart<long> &cart, const char *)
{
    cart += 0;
    sink = 0;
}
} // namespace shop

int main()
{
    shop::Cart<long> cart;
    shop::fill(cart, "");
}
