// Functions that return in every way that a compiler has. Each line of stdin is a step's name and a
// number, and is echoed once the step is done. Build it with -O2.

#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PROBED __attribute__((noipa))

static jmp_buf escape;
static volatile long sink;

PROBED void empty(long n) {
    (void)n;
}

PROBED long down(long n) {
    if (!n)
        return 0;
    volatile long below = down(n - 1);
    return below + 1;
}

// It jumps out for -1, and ends its thread for -2.
PROBED long last(long n) {
    if (n == -1)
        longjmp(escape, 1);
    if (n == -2)
        pthread_exit(NULL);
    return n + 100;
}

PROBED long middle(long n) {
    return last(n);
}

PROBED long first(long n) {
    return n == 2 ? 7 : middle(n);
}

// A recursion in which every call of `hop` is in a tail call.
long hop(long n);

PROBED long land(long n) {
    volatile long below = n ? hop(n - 1) : -1;
    return below + 1;
}

PROBED long hop(long n) {
    return land(n);
}

PROBED __attribute__((cold)) void rare(void) {
    sink++;
}

PROBED long split(long n) {
    if (n == 3) {
        rare();
        return -sink;
    }
    return n;
}

PROBED long choose(long n) {
    switch (n) {
    case 0: return sink + 10;
    case 1: return sink * 3 + 11;
    case 2: return (sink ^ 12);
    case 3: return last(sink);
    case 4: return 14 - sink;
    case 5: rare(); return --sink + 15;
    default: return -1;
    }
}

static long (*volatile pointer)(long) = last;

PROBED long indirect(long n) {
    return pointer(n);
}

PROBED long through_plt(long n) {
    return strtol(n ? "5" : "6", NULL, 10);
}

#ifdef __x86_64__
// Its constant, in the midst of its code, reads as return instructions.
__asm__(".text\n.globl with_data\n.type with_data, @function\nwith_data:\n"
        "jmp 2f\n1: .quad 0xc3c3c3c3c3c3c3c3\n2: mov 1b(%rip), %rax\nret\n"
        ".size with_data, . - with_data");
#else
__asm__(".text\n.globl with_data\n.type with_data, @function\nwith_data:\n"
        "b 2f\n1: .quad 0xd65f03c0d65f03c0\n2: ldr x0, 1b\nret\n"
        ".size with_data, . - with_data");
#endif
long with_data(long n);

// Calls either function from one place, so with the same stack pointer and return address.
PROBED static void attempt(long (*function)(long), long n) {
    if (!setjmp(escape))
        sink = function(n) * 0;
}

static void *end_in_tail_call(void *depth) {
    volatile char *pad = __builtin_alloca(16 * (long)depth + 16);
    *pad = first(-2);
    return NULL;
}

int main(void) {
    char step[32];
    for (long count, result = 0; scanf("%31s %ld", step, &count) == 2; fflush(stdout)) {
        if (!strcmp(step, "down"))
            down(count - 1);
        if (!strcmp(step, "hop"))
            hop(count - 1);
        for (long n = 0; n < count; n++) {
            if (!strcmp(step, "each")) {
                empty(n), first(n), last(n), middle(n), choose(n), indirect(n), through_plt(n);
                split(n), sink = 0;
                result = with_data(n);
            } else if (!strcmp(step, "abandon")) {
                attempt(first, -1), attempt(last, n), attempt(first, -1), attempt(middle, n);
            } else if (!strcmp(step, "exit")) {
                pthread_t thread;
                pthread_create(&thread, NULL, end_in_tail_call, (void *)n);
                pthread_join(thread, NULL);
            } else if (!strcmp(step, "malloc")) {
                void *volatile block = malloc(70000 + n);
                free(block);
            }
        }
        printf("%s %ld %lx\n", step, count, result);
    }
}
