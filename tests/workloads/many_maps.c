// Makes 1,000 maps, and then 2,000 children in turn, each of which makes one more and an lseek.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void map(int file) { mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0); }

int main(int argc, char **argv) {
    int file = open(argv[0], O_RDONLY);
    for (int n = 0; n < 1000; n++) map(file);
    for (int n = 0; n < 2000; n++) {
        if (fork() == 0) {
            map(file);
            lseek(1000, n, SEEK_SET);
            _exit(0);
        }
        wait(0);
    }
}
