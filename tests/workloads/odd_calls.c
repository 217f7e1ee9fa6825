// System calls whose enter and exit do not come as a plain pair. The first argument says which:
//
//   refused          two calls that fail by themselves, a signal's handler, then three that seccomp refuses
//   blocked          installs a filter, prints a line, and waits in a call that SIGUSR1 fails
//   thread-exec PATH a second thread runs PATH
//   cold-exec FILE   children run the path that FILE holds, from a page that is not resident: with
//                    execve, then with execveat and the directory /bin
//   exits COUNT      that many children end while all are still zombies; then 100 marked lseeks
//   preempted COUNT  marked lseeks by a sleeper, which preempts threads that make calls flat out
//   forks COUNT      the same, but the sleeper forks, and each child makes one marked lseek

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char *no_words[] = {"true", NULL};

static void refuse(int number) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {4, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &program)) exit(2);
}

static void ignore(int number) { (void)number; }

static void *execute(void *path) {
    execv(path, no_words);
    exit(2);
}

static void *flat_out(void *unused) {
    for (;;) syscall(SYS_getppid);
    return unused;
}

static void *start_threads(void *unused) {
    for (pthread_t thread;; pthread_join(thread, NULL))
        pthread_create(&thread, NULL, (void *(*)(void *))pthread_self, NULL);
    return unused;
}

static void crowd_one_cpu(void *(*work)(void *)) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    pthread_t thread;
    for (int n = 0; n < 2; n++) pthread_create(&thread, NULL, work, NULL);
}

int main(int argc, char **argv) {
    const char *what = argv[1];
    int count = argc > 2 ? atoi(argv[2]) : 0;
    pthread_t thread;
    if (!strcmp(what, "refused")) {
        for (int n = 0; n < 2; n++) syscall(SYS_mkdirat, AT_FDCWD, "/missing/own", n);
        refuse(SYS_mkdirat);
        signal(SIGUSR1, ignore);
        raise(SIGUSR1);
        for (int n = 2; n < 5; n++) syscall(SYS_mkdirat, AT_FDCWD, "/missing/refused", n);
    } else if (!strcmp(what, "blocked")) {
        refuse(SYS_mkdirat);
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL);
        if (write(1, "\n", 1) != 1) return 2;
        syscall(SYS_ppoll, NULL, 0, NULL, NULL, 8);
        syscall(SYS_mkdirat, AT_FDCWD, "/missing/refused", 0);
    } else if (!strcmp(what, "thread-exec")) {
        pthread_create(&thread, NULL, execute, argv[2]);
        pause();
    } else if (!strcmp(what, "cold-exec")) {
        int file = open(argv[2], O_RDONLY), bin = open("/bin", O_PATH);
        for (int at = 0; at < 2; at++) {
            if (!fork()) {
                char *path = mmap(NULL, 8192, PROT_READ, MAP_PRIVATE, file, 0);
                if (at) syscall(SYS_execveat, bin, path, no_words, NULL, 0);
                else syscall(SYS_execve, path, no_words, NULL);
                _exit(0);
            }
            wait(NULL);
        }
    } else if (!strcmp(what, "exits")) {
        for (int n = 0; n < count; n++)
            if (!vfork()) _exit(0);
        for (int n = 0; n < 100; n++) lseek(1000, n, SEEK_SET);
        while (wait(NULL) > 0) {}
    } else if (!strcmp(what, "preempted")) {
        int file = open(argv[0], O_RDONLY);
        crowd_one_cpu(flat_out);
        for (int n = 0; n < count; n++) usleep(2000 + n % 977), lseek(file, n, SEEK_SET);
    } else if (!strcmp(what, "forks")) {
        crowd_one_cpu(start_threads);
        for (int n = 0; n < count; n++) {
            usleep(2000 + n % 977);
            if (!syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) lseek(1000, n, SEEK_SET), _exit(0);
            wait(NULL);
        }
    }
    return 0;
}
