/* What docs/recipes.md asks about. It reads the file that it is given, prints its port, and then does
 * the same round for ever, while a second thread waits for a pipe. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))

static volatile long sink;
static void *volatile kept;
static char buffer[4096];
static int listener;
static struct sockaddr_in address = {AF_INET};

FUNCTION void *await_orders(void *fifo)
{
    sink += read(open(fifo, O_RDWR), buffer, 1);
    return NULL;
}

FUNCTION void read_prices(void)
{
    int file = open("prices.txt", O_RDONLY);
    sink += read(file, buffer, 512) + read(file, buffer, 512) + read(file, buffer, 64);
    close(file);
}

FUNCTION void write_log(void)
{
    int file = open("orders.log", O_WRONLY | O_CREAT | O_DSYNC, 0644);
    sink += write(file, buffer, sizeof buffer);
    close(file);
}

FUNCTION void run_report(void)
{
    if (vfork() == 0)
        _exit(execl("/bin/true", "true", "--report", "daily", NULL));
    wait(NULL);
}

FUNCTION void ask_database(void)
{
    int client = socket(AF_INET, SOCK_STREAM, 0);
    sink += connect(client, &address, sizeof address);
    int server = accept(listener, NULL, NULL);
    sink += usleep(30000);
    close(server);
    close(client);
}

FUNCTION void load_catalog(void)
{
    char *pages = mmap(NULL, 16 << 12, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int page = 0; page < 16; page++)
        pages[page << 12] = 1;
    munmap(pages, 16 << 12);
}

FUNCTION void price_all(void)
{
    for (long item = 0; item < 30000000; item++) sink += item;
}

FUNCTION void parse_header(void) { sink++; }
FUNCTION void parse_body(void) { sink--; }
FUNCTION void remember(void) { kept = malloc(100); }
FUNCTION void forget(void) { free(kept = malloc(5000)); }

FUNCTION void handle(int kind)
{
    for (int line = 0; line < 3; line++)
        parse_header();
    parse_body();
    sink += usleep(2000);
}

int main(int argc, char **argv)
{
    if (open(argv[1], O_RDONLY) < 0)
        return 1;
    int prices = creat("prices.txt", 0644);
    sink += write(prices, buffer, sizeof buffer) + close(prices) + mkfifo("orders.fifo", 0600);
    pthread_t thread;
    pthread_create(&thread, NULL, await_orders, "orders.fifo");
    socklen_t size = sizeof address;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    sink += bind(listener, &address, size) + listen(listener, 1) + getsockname(listener, &address, &size);
    dprintf(1, "%d\n", ntohs(address.sin_port));
    for (;;) {
        read_prices(), write_log(), run_report(), ask_database(), load_catalog(), price_all();
        handle(1), handle(1), handle(7), remember(), forget();
    }
}
