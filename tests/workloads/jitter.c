// For each line of stdin, does the same small piece of work for a second, and prints the share of
// that time, in percent, by which the pieces took longer than their median. A machine's speed
// drifts, so each few hundred pieces have their own median.

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { PIECES = 512, BYTES = 1 << 18, CACHE_LINE = 64 };

static volatile char memory[BYTES];

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static int compare(const void *left, const void *right) {
    return (*(const long *)left > *(const long *)right) - (*(const long *)left < *(const long *)right);
}

static double delay(void) {
    long total = 0, undisturbed = 0, times[PIECES];
    while (total < 1000000000L) {
        long last = now();
        for (int piece = 0; piece < PIECES; piece++) {
            for (int round = 0; round < 16; round++)
                for (int at = 0; at < BYTES; at += CACHE_LINE) memory[at]++;
            long end = now();
            total += times[piece] = end - last;
            last = end;
        }
        qsort(times, PIECES, sizeof *times, compare);
        undisturbed += PIECES * times[PIECES / 2];
    }
    return 100.0 * (total - undisturbed) / undisturbed;
}

int main(void) {
    for (int byte; (byte = getchar()) != EOF; fflush(stdout))
        if (byte == '\n') printf("%f\n", delay());
}
