// Calls functions that tests put probes on, once for each line of stdin.

#include <setjmp.h>
#include <stdio.h>

#define PROBED __attribute__((noipa))

PROBED long sum(long a, long b, long c, long d, long e, long f) {
    return a + b + c + d + e + f;
}

PROBED long triangle(long n) {
    return n ? n + triangle(n - 1) : 0;
}

static jmp_buf outermost;

// Only the call with n == 3 returns: the innermost jumps back into it.
PROBED long escape(long n) {
    if (n == 0)
        longjmp(outermost, 1);
    if (n == 3 && setjmp(outermost))
        return 33;
    return escape(n - 1) + 1;
}

int main(void) {
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        for (long n = 0; n < 10; n++)
            sum(n, -20, 1L << 40, 3, 4, -(1L << 40));
        triangle(4);
        escape(3);
    }
}
