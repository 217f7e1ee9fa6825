// Known counts of what perf's own scripts look at: 7 futex waits, 5 closes that fail, 9 packets
// that a socket's filter drops, and 40 ms in `busy`.

#include <linux/filter.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile unsigned long counter;

__attribute__((noinline)) void busy(void) {
    for (int i = 0; i < 1000000; i++) counter += i; // the busy line
}

int main(void) {
    int word = 0;
    struct timespec moment = {.tv_nsec = 100000};
    for (int i = 0; i < 7; i++) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &moment, 0, 0);
    for (int i = 0; i < 5; i++) close(-1);

    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog filter = {1, &drop};
    struct sockaddr_in self = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *address = (struct sockaddr *)&self;
    socklen_t size = sizeof self;
    int udp = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(udp, address, size) || getsockname(udp, address, &size) ||
        setsockopt(udp, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter))
        return 1;
    for (int i = 0; i < 9; i++) sendto(udp, "x", 1, 0, address, size);

    // Not through the vdso, whose symbols perf has only from its cache.
    while (!syscall(SYS_clock_gettime, CLOCK_PROCESS_CPUTIME_ID, &moment) &&
           moment.tv_nsec < 40000000)
        busy();
    return 0;
}
