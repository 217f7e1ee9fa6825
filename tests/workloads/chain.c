/* Known call chains. Each ends in lseek(1000, N), where N tells them apart.
 *
 *   chain          runs them once
 *   chain wait     prints a line, and runs them for each line that it reads: `j` generates code and
 *                  runs it, and `a` runs that again
 *   chain clock    asks the vdso for the time, for a moment of CPU time
 *
 * -DOUTER=name renames a function and leaves the layout alone. -DLIBRARY builds relay() alone, and
 * -DLINKED builds the rest.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))
#ifndef OUTER
#define OUTER outer
#endif

static volatile int sink;

void relay(void (*next)(long), long number);

#ifndef LINKED
FUNCTION void relay(void (*next)(long), long number)
{
    next(number);
    sink++;
}
#endif

#ifndef LIBRARY
/* The call is made here and not in libc, which may have no frame pointers. */
FUNCTION static void inner(long number)
{
    volatile char frame[256];
    frame[0] = 0;
#ifdef __x86_64__
    long result = SYS_lseek;
    __asm__ volatile("syscall" : "+a"(result) : "D"(1000L), "S"(number), "d"(0L) : "rcx", "r11");
#else
    register long x0 __asm__("x0") = 1000, x1 __asm__("x1") = number, x2 __asm__("x2") = 0;
    register long x8 __asm__("x8") = SYS_lseek;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x8));
#endif
    sink += frame[0] + getpagesize();
}

FUNCTION void OUTER(void)
{
    relay(inner, 0);
    sink++;
}

FUNCTION static void handler(int number)
{
    inner(1);
    sink += number;
}

FUNCTION static void signalled(void)
{
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
    sink++;
}

static char *page;

/* Copies a function that calls its first argument with its second. */
FUNCTION static void generated(void)
{
#ifdef __x86_64__
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0x89, 0xf8,
                                         0x48, 0x89, 0xf7, 0xff, 0xd0, 0x5d, 0xc3};
#else
    static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xaa0003e2, 0xaa0103e0,
                                    0xd63f0040, 0xa8c17bfd, 0xd65f03c0};
#endif
    static int made;
    page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    __builtin___clear_cache(page, page + sizeof code);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, made ? "a" : "w");
    fprintf(map, "%lx %zx jit \"code\" %d\n", (unsigned long)page, sizeof code, made++);
    fclose(map);
    ((void (*)(void (*)(long), long))page)(inner, 2);
    sink++;
}

FUNCTION __attribute__((noreturn)) static void leave(void)
{
    inner(3);
    _exit(0);
}

/* Its return address is past its end. */
FUNCTION __attribute__((noreturn)) static void last(void)
{
    leave();
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    char line[16];
    if (!strcmp(mode, "clock")) {
        struct timespec now;
        while (clock() < CLOCKS_PER_SEC / 5)
            for (int round = 0; round < 10000; round++)
                clock_gettime(CLOCK_MONOTONIC, &now);
    } else if (!strcmp(mode, "wait")) {
        while (puts("ready"), fflush(stdout), fgets(line, sizeof line, stdin))
            line[0] == 'a' ? ((void (*)(void (*)(long), long))page)(inner, 2)
            : line[0] == 'j' ? generated() : OUTER();
    } else {
        OUTER();
        signalled();
        last();
    }
    return 0;
}
#endif
