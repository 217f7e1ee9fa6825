// Calls lseek(1000, N) once from each of 2^DEPTH call chains. N's bits are the turns taken, the
// last one lowest.

#include <sys/syscall.h>
#include <unistd.h>

#ifndef DEPTH
#define DEPTH 12
#endif

static volatile long sink;

static void go_on(int depth, long turns);

__attribute__((noipa)) static void left(int depth, long turns) {
    go_on(depth, turns << 1);
    sink++;
}

__attribute__((noipa)) static void right(int depth, long turns) {
    go_on(depth, turns << 1 | 1);
    sink++;
}

// A frame pointer leads past the caller of a function that has none, such as `syscall`.
__attribute__((noipa)) static void go_on(int depth, long turns) {
    if (depth == DEPTH) {
        syscall(SYS_lseek, 1000, turns, 0);
    } else {
        left(depth + 1, turns);
        right(depth + 1, turns);
    }
    sink++;
}

int main(void) { go_on(0, 0); }
