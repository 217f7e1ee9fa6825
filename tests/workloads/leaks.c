// For each line of stdin, allocates in three places, of which one never frees. Answers with a line.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 200 };

static void *volatile last;
static void *handed_over[ROUNDS];

__attribute__((noinline)) static void forgets(void) { last = malloc(1000); }

__attribute__((noinline)) static void tidies(void) {
    last = malloc(7000);
    free(last);
}

__attribute__((noinline)) static void hands_over(int round) { handed_over[round] = malloc(5000); }

static void *takes_over(void *unused) {
    for (int round = 0; round < ROUNDS; round++) free(handed_over[round]);
    return unused;
}

int main(void) {
    puts("ready");
    for (char line[16]; fflush(stdout), fgets(line, sizeof line, stdin); puts("done")) {
        for (int round = 0; round < ROUNDS; round++) {
            forgets();
            tidies();
            hands_over(round);
        }
        pthread_t other;
        pthread_create(&other, NULL, takes_over, NULL);
        pthread_join(other, NULL);
    }
}
