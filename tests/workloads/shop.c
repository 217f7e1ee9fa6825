// Calls whose arguments are known, for probes. Its argument chooses what it does after a line of input.
#define _SDT_HAS_SEMAPHORES 1
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sdt.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))
#define USE(value) __asm__ volatile("" : : "g"(value) : "memory")
#define SEMAPHORE(name) volatile unsigned short shop_##name##_semaphore __attribute__((section(".probes")))

SEMAPHORE(sold);
SEMAPHORE(forms);
SEMAPHORE(twice);

struct customer { const char *city; char code[4]; };
struct point { int x, y; long z; };
struct order {
    long id;
    struct customer *customer;
    short sizes[2][3];
    unsigned urgent : 1;
    int change : 5;
    union { unsigned char tag; long whole; };
    double price;
};

// Nothing else is near it, so its page is not resident when it is first passed.
static const struct { char before[1 << 17], text[8], after[1 << 17]; } far = {{1}, "far", {1}};
int counter = -5;
long table[4] = {10, 11, 12, 13};
__thread int own = 77;

KEPT int place(struct order *order, int count, const char *note, double weight, bool gift, struct point at,
               signed char seventh, long eighth) {
    USE(order); USE(note); USE(gift); USE(at.x); USE(at.y); USE(at.z); USE(seventh); USE(eighth);
    if (shop_sold_semaphore) STAP_PROBE3(shop, sold, order, note, count);
    return count - (int)weight;
}

KEPT const char *label(struct order *order) { return order->customer ? order->customer->city : NULL; }

static KEPT int ignores(int unused, int used) { (void)unused; USE(used); return used; }

KEPT void forms(long index, unsigned char small) {
    volatile short local = -300;
    STAP_PROBE8(shop, forms, -7, small, counter, table[index], local, table[3], own, index);
    STAP_PROBE1(shop, twice, (int)index - 3);
    STAP_PROBE1(shop, twice, index << 40);
}

static int doubled(int n) { USE(n); return 2 * n; }
static int (*choose(void))(int) { return doubled; }
int chosen(int) __attribute__((ifunc("choose")));

#define ONE(n) KEPT int many_##n(int x) { USE(x); return x + 1##n; }
#define CALL(n) USE(many_##n(1##n));
#define TEN(m, n) m(n##0) m(n##1) m(n##2) m(n##3) m(n##4) m(n##5) m(n##6) m(n##7) m(n##8) m(n##9)
#define HUNDRED(m, n) TEN(m, n##0) TEN(m, n##1) TEN(m, n##2) TEN(m, n##3) TEN(m, n##4) \
    TEN(m, n##5) TEN(m, n##6) TEN(m, n##7) TEN(m, n##8) TEN(m, n##9)
#define THOUSAND(m) HUNDRED(m, 0) HUNDRED(m, 1) HUNDRED(m, 2) HUNDRED(m, 3) HUNDRED(m, 4) \
    HUNDRED(m, 5) HUNDRED(m, 6) HUNDRED(m, 7) HUNDRED(m, 8) HUNDRED(m, 9)
THOUSAND(ONE)

static void *orders(void *first) {
    static char long_note[2000];
    struct customer customers[] = {{"Oslo", "NOR!"}, {"Lima", "PE"}};
    const char *notes[] = {far.text, "", "a \"b\"\n", memset(long_note, 'x', sizeof long_note - 1)};
    if (first) pthread_join((pthread_t)first, NULL);
    for (int n = 0; n < 4; n++) {
        struct order order = {100 + n, n < 3 ? &customers[n % 2] : NULL, {{0}, {0, 0, -n}}, n & 1, -n, {200}, 0.5};
        volatile int minus = -9;
        USE(place(&order, n - 1, notes[n], -minus - 7, n & 1, (struct point){n, -n, 7 * n}, minus, minus * (1L << 33)));
        USE(label(&order));
        USE(ignores(minus, n));
    }
    return NULL;
}

int main(int count, char **words) {
    const char *what = count > 1 ? words[1] : "";
    volatile int two = 2;
    puts("ready");
    fflush(stdout);
    getchar();
    if (!strcmp(what, "many")) {
        THOUSAND(CALL)
    } else if (!strcmp(what, "headless")) {
        pthread_t thread;
        pthread_create(&thread, NULL, orders, (void *)pthread_self());
        pthread_exit(NULL);
    } else if (!strcmp(what, "calls")) {
        struct stat status = {0};
        nanosleep(&(struct timespec){0, 1234}, NULL);
        fstat(0, &status);
        size_t (*volatile length)(const char *) = strlen;
        USE(length("measured"));
        USE(chosen(two));
    } else {
        orders(NULL);
        forms(two, 98 + two * 76);
    }
    printf("watched %d\n", shop_sold_semaphore);
}
