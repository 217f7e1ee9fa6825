// main calls grand, grand calls caller, and caller calls shop::Cart::add, which calls itself once.
#define WHOLE __attribute__((noipa))
volatile long sink;

namespace shop {
struct Cart {
	WHOLE static void add(long count)
	{
		if (count) {
			add(count - 1);
			sink = sink + 1;
		}
	}
};
} // namespace shop

extern "C" {
WHOLE static void caller(long count) { shop::Cart::add(count), sink = sink + 1; }
WHOLE void grand(long count) { caller(count), sink = sink + 1; }
}

int main() { grand(1); }
