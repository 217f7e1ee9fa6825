// The cheapest reader of a pipe. At its end, prints how many lines came, and when the last did in
// nanoseconds of CLOCK_MONOTONIC.

#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

int main(void) {
    static char buffer[1 << 20];
    struct timespec last = {0};
    long lines = 0;
    for (ssize_t size; (size = read(0, buffer, sizeof buffer)) > 0;) {
        for (char *at = buffer; (at = memchr(at, '\n', buffer + size - at)); at++)
            lines++;
        clock_gettime(CLOCK_MONOTONIC, &last);
    }
    printf("%ld %ld\n", lines, last.tv_sec * 1000000000L + last.tv_nsec);
}
