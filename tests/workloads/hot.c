/* Spends its time in known call chains.
 *
 *   hot [MS]           main > outer > middle (inlined) > inner > mix (inlined), for 300 ms or MS
 *   hot deep N         the same below N frames of 200 bytes
 *   hot nap            sleeps 200 ms in long_nap and 50 ms in short_nap
 *   hot stubs          calls labs through its stub
 *   hot jitdump        runs one piece of generated code as "first", and then as "second"
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noinline))
#define INLINED __attribute__((always_inline)) static inline

static volatile long sink;
static long milliseconds = 300;

INLINED void mix(void)
{
    for (long round = 0; round < 1000000; round++) sink += round; /* the hot line */
}

FUNCTION void inner(void)
{
    mix();
    sink++;
}

INLINED void middle(void)
{
    inner();
    sink++;
}

FUNCTION void outer(void)
{
    while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000))
        middle();
}

FUNCTION void descend(int depth)
{
    volatile char frame[200];
    frame[0] = 0;
    depth > 1 ? descend(depth - 1) : outer();
    sink += frame[0];
}

FUNCTION void long_nap(void) { sink += usleep(200000); }
FUNCTION void short_nap(void) { sink += usleep(50000); }

FUNCTION void load(int dump, void *code, const char *name, uint64_t index)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    struct {
        uint32_t kind, size;
        uint64_t time;
        uint32_t pid, tid;
        uint64_t vma, start, length, index;
        char name[16], code[16];
    } record = {0, sizeof record, now.tv_sec * 1000000000ull + now.tv_nsec, getpid(), getpid(),
                (uint64_t)code, (uint64_t)code, 16, index};
    strcpy(record.name, name);
    sink += write(dump, &record, sizeof record);
}

FUNCTION void jitdump(void)
{
    /* Counts its argument down. */
#ifdef __x86_64__
    static const unsigned char loop[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#else
    static const unsigned loop[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};
#endif
    char path[64], *code = mmap(NULL, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, loop, sizeof loop);
    __builtin___clear_cache(code, code + sizeof loop);
    snprintf(path, sizeof path, "jit-%d.dump", getpid());
    int dump = open(path, O_CREAT | O_TRUNC | O_RDWR, 0644);
    uint32_t header[10] = {0x4a695444, 1, sizeof header, 0, 0, getpid()};
    sink += write(dump, header, sizeof header);
    mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump, 0);
    for (int turn = 1; turn <= 2; turn++) {
        load(dump, code, turn == 1 ? "first" : "second", turn);
        while (clock() < turn * CLOCKS_PER_SEC / 6)
            ((void (*)(long))code)(1000000);
    }
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "300";
    if (!strcmp(mode, "deep")) {
        descend(atoi(argv[2]));
    } else if (!strcmp(mode, "nap")) {
        long_nap();
        short_nap();
    } else if (!strcmp(mode, "stubs")) {
        while (clock() < CLOCKS_PER_SEC / 4)
            for (long round = 0; round < 100000; round++)
                sink = labs(round);
    } else if (!strcmp(mode, "jitdump")) {
        jitdump();
    } else {
        milliseconds = atol(mode);
        outer();
    }
    return 0;
}
