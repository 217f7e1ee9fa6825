// A workload that does what it is told, and nothing else.
//
// With arguments, it takes them as steps and exits. Without, it takes each line of stdin as
// steps, and answers with a line: the nanoseconds taken, then the ids of the tasks started. Its
// first line, unasked, has its pid. In a NAME or PATH, %XX stands for any byte.
//
//   seek TAG COUNT   lseek(TAG, n) for each n below COUNT; TAG is no open file, so use 1000 up
//   mark TAG N       one lseek(TAG, N)
//   stamp TAG        one lseek(TAG, nanoseconds of CLOCK_MONOTONIC)
//   write COUNT      one-byte writes to /dev/null
//   open PATH        openat(AT_FDCWD, PATH, O_RDONLY), which may fail
//   coldopen FILE    the same, with the path that FILE holds, from a page that is not resident
//   fault PAGES      touch that many new pages
//   udp COUNT        send and receive that many datagrams on loopback
//   pingpong COUNT   pass a byte to a new thread and back, that many times
//   order COUNT      call `place`, with a pointer to a struct; `sell` passes a static probe a string
//   spin MS          use that much CPU time
//   sleep MS
//   pin CPU
//   name NAME        rename this thread
//   signal PID N     kill(PID, N)
//   park COUNT       start threads that wait for `on`
//   quiet            end what `background` started
//   exit STATUS      end the process
//
// These apply to all the steps after them, and but for `background` wait until those are done:
//
//   thread           in a new thread
//   threads COUNT    in that many new threads at once; the i-th adds i to each TAG
//   on TID           in a parked thread, which `leave` as its last step ends
//   fork             in a child process
//   exec PATH        in a copy of this program; `exec self` takes the same file
//   repeat COUNT
//   background       in a new thread, over and over
//
// For example: fork pin 1 name child threads 4 seek 1000 500

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sdt.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MAX_IDS = 1 << 16, MAX_THREADS = 4096, MAX_WORDS = 256, MAX_PATH = 8192 };

struct order { long id, left; };

__attribute__((noinline, optimize("O0"))) void place(struct order *order) { order->left--; }

static void sell(long count) {
    while (count-- > 0) STAP_PROBE1(driven, sold, "select price from stock");
}

struct task {
    pthread_t thread;
    pid_t tid;
    char **steps;
    long tag_offset;
    sem_t go, done;
};

// Shared, so that children add theirs.
static struct {
    atomic_int count;
    pid_t ids[MAX_IDS];
} *started;

static struct task parked[MAX_THREADS], looping[MAX_THREADS];
static int parked_count, looping_count;
static atomic_bool quiet;
static __thread long tag_offset;
static __thread int leaving;

static void run(char **steps);

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "driven: %s (errno %d)\n", what, errno);
        _exit(99);
    }
}

static long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static long number(char ***steps) {
    require(**steps != NULL, "a number is missing");
    return strtol(*(*steps)++, NULL, 0);
}

static char *text(char ***steps, char *buffer) {
    const char *word = *(*steps)++;
    require(word && strlen(word) < MAX_PATH, "a name is missing or too long");
    char *end = buffer;
    for (; *word; word++, end++) {
        *end = *word;
        if (*word == '%' && sscanf(word + 1, "%2hhx", (unsigned char *)end) == 1)
            word += 2;
    }
    *end = 0;
    return buffer;
}

static pid_t announce(void) {
    pid_t tid = gettid();
    unsigned slot = atomic_fetch_add(&started->count, 1);
    if (slot < MAX_IDS)
        started->ids[slot] = tid;
    return tid;
}

static void take(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0) {}
}

static void *once(void *argument) {
    struct task *task = argument;
    announce();
    tag_offset = task->tag_offset;
    run(task->steps);
    return NULL;
}

static void *until_quiet(void *argument) {
    struct task *task = argument;
    announce();
    sem_post(&task->done);
    while (!quiet)
        run(task->steps);
    return NULL;
}

static void *when_told(void *argument) {
    struct task *task = argument;
    task->tid = announce();
    sem_post(&task->done);
    while (!leaving) {
        take(&task->go);
        run(task->steps);
        sem_post(&task->done);
    }
    return NULL;
}

static void start(struct task *task, void *(*body)(void *)) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    sem_init(&task->go, 0, 0);
    sem_init(&task->done, 0, 0);
    // The kernel refuses a new thread while another is in an exec, which soon ends this one.
    for (int tries = 1; pthread_create(&task->thread, &attributes, body, task) != 0; tries++) {
        require(tries < 5000, "pthread_create");
        usleep(1000);
    }
    pthread_attr_destroy(&attributes);
}

static void in_threads(long count, char **steps) {
    struct task *tasks = calloc(count, sizeof *tasks);
    for (long i = 0; i < count; i++) {
        tasks[i] = (struct task){.steps = steps, .tag_offset = tag_offset + i};
        start(&tasks[i], once);
    }
    for (long i = 0; i < count; i++)
        pthread_join(tasks[i].thread, NULL);
    free(tasks);
}

static void in_parked(pid_t tid, char **steps) {
    struct task *task = parked;
    while (task->tid != tid)
        require(++task < parked + parked_count, "no such parked thread");
    task->steps = steps;
    sem_post(&task->go);
    take(&task->done);
}

static void in_child(char **steps) {
    pid_t child = fork();
    require(child >= 0, "fork");
    if (child == 0) {
        announce();
        run(steps);
        _exit(0);
    }
    int status;
    require(waitpid(child, &status, 0) == child && status != 99 << 8, "the child failed");
}

static void in_background(char **steps) {
    require(looping_count < MAX_THREADS, "too many threads");
    struct task *task = &looping[looping_count++];
    task->steps = calloc(MAX_WORDS + 1, sizeof *steps);
    for (int i = 0; steps[i] && i < MAX_WORDS; i++)
        task->steps[i] = strdup(steps[i]);
    start(task, until_quiet);
    take(&task->done);
}

static void in_program(const char *path, char **steps) {
    char own[MAX_PATH] = {0};
    if (strcmp(path, "self") == 0) {
        require(readlink("/proc/self/exe", own, sizeof own - 1) > 0, "readlink");
        path = own;
    }
    char *arguments[MAX_WORDS + 2] = {(char *)path};
    for (int i = 0; steps[i] && i < MAX_WORDS; i++)
        arguments[i + 1] = steps[i];
    execv(path, arguments);
    require(0, "execv");
}

static void park(long count) {
    require(parked_count + count <= MAX_THREADS, "too many threads");
    while (count--) {
        struct task *task = &parked[parked_count++];
        start(task, when_told);
        take(&task->done);
    }
}

static void end_background(void) {
    quiet = 1;
    while (looping_count)
        pthread_join(looping[--looping_count].thread, NULL);
    quiet = 0;
}

__attribute__((noinline)) static void seek(long tag, long first, long count) {
    for (long n = first; n < first + count; n++)
        syscall(SYS_lseek, tag + tag_offset, n, SEEK_SET);
}

static void write_bytes(long count) {
    int null = open("/dev/null", O_WRONLY);
    while (count--)
        require(write(null, "x", 1) == 1, "write");
    close(null);
}

static void try_open(const char *path) {
    int fd = openat(AT_FDCWD, path, O_RDONLY);
    if (fd >= 0)
        close(fd);
}

static void open_cold(const char *file) {
    int fd = open(file, O_RDONLY);
    char *path = mmap(NULL, MAX_PATH, PROT_READ, MAP_PRIVATE, fd, 0);
    require(path != MAP_FAILED, "mmap");
    try_open(path);
    munmap(path, MAX_PATH);
    close(fd);
}

__attribute__((noinline)) static void fault(long pages) {
    long page = sysconf(_SC_PAGESIZE);
    volatile char *memory =
        mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "mmap");
    while (pages--) {
        *memory = 1;
        madvise((void *)memory, page, MADV_DONTNEED);
    }
    munmap((void *)memory, page);
}

static void udp(long count) {
    struct sockaddr_in self = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *address = (struct sockaddr *)&self;
    socklen_t size = sizeof self;
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    require(bind(fd, address, size) == 0 && getsockname(fd, address, &size) == 0, "bind");
    for (char byte = 0; count--;)
        require(sendto(fd, &byte, 1, 0, address, size) == 1 && recv(fd, &byte, 1, 0) == 1, "udp");
    close(fd);
}

__attribute__((noinline)) static void spin(long milliseconds) {
    long end = now(CLOCK_THREAD_CPUTIME_ID) + milliseconds * 1000000;
    while (now(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 100000; i++) {}
}

static void *echo(void *argument) {
    int *fds = argument;
    for (char byte; read(fds[0], &byte, 1) == 1;)
        require(write(fds[1], &byte, 1) == 1, "pong");
    return NULL;
}

static void ping_pong(long count) {
    int there[2], back[2];
    require(pipe(there) == 0 && pipe(back) == 0, "pipe");
    int ends[] = {there[0], back[1]};
    pthread_t other;
    require(pthread_create(&other, NULL, echo, ends) == 0, "pthread_create");
    for (char byte = 0; count--;)
        require(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1, "ping");
    close(there[1]);
    pthread_join(other, NULL);
    close(there[0]), close(back[0]), close(back[1]);
}

static void pin(long cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    require(sched_setaffinity(0, sizeof set, &set) == 0, "sched_setaffinity");
}

#define STEP(name) (strcmp(step, name) == 0)

// Takes a step that applies to all those after it, if `step` is one.
static int run_rest(const char *step, char **steps) {
    char buffer[MAX_PATH];
    if (STEP("thread")) {
        in_threads(1, steps);
    } else if (STEP("threads")) {
        long count = number(&steps);
        in_threads(count, steps);
    } else if (STEP("on")) {
        pid_t tid = number(&steps);
        in_parked(tid, steps);
    } else if (STEP("fork")) {
        in_child(steps);
    } else if (STEP("exec")) {
        const char *path = text(&steps, buffer);
        in_program(path, steps);
    } else if (STEP("repeat")) {
        for (long count = number(&steps); count > 0; count--)
            run(steps);
    } else if (STEP("background")) {
        in_background(steps);
    } else {
        return 0;
    }
    return 1;
}

static void run(char **steps) {
    char buffer[MAX_PATH];
    for (const char *step; (step = *steps++) && !run_rest(step, steps);) {
        if (STEP("seek")) {
            long tag = number(&steps);
            seek(tag, 0, number(&steps));
        } else if (STEP("mark")) {
            long tag = number(&steps);
            seek(tag, number(&steps), 1);
        } else if (STEP("signal")) {
            pid_t pid = number(&steps);
            require(pid > 0 && kill(pid, number(&steps)) == 0, "kill");
        }
        else if (STEP("stamp")) seek(number(&steps), now(CLOCK_MONOTONIC), 1);
        else if (STEP("write")) write_bytes(number(&steps));
        else if (STEP("open")) try_open(text(&steps, buffer));
        else if (STEP("coldopen")) open_cold(text(&steps, buffer));
        else if (STEP("fault")) fault(number(&steps));
        else if (STEP("udp")) udp(number(&steps));
        else if (STEP("pingpong")) ping_pong(number(&steps));
        else if (STEP("order")) for (struct order it = {0, number(&steps)}; it.left > 0;) place(&it);
        else if (STEP("sell")) sell(number(&steps));
        else if (STEP("spin")) spin(number(&steps));
        else if (STEP("sleep")) usleep(1000 * number(&steps));
        else if (STEP("pin")) pin(number(&steps));
        else if (STEP("name")) prctl(PR_SET_NAME, text(&steps, buffer));
        else if (STEP("park")) park(number(&steps));
        else if (STEP("leave")) leaving = 1;
        else if (STEP("quiet")) end_background();
        else if (STEP("exit")) _exit(number(&steps));
        else require(0, step);
    }
}

static void answer(long nanoseconds) {
    printf("%ld", nanoseconds);
    unsigned count = atomic_exchange(&started->count, 0);
    for (unsigned i = 0; i < count && i < MAX_IDS; i++)
        printf(" %d", started->ids[i]);
    putchar('\n');
    fflush(stdout);
}

int main(int count, char **arguments) {
    started = mmap(NULL, sizeof *started, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(started != MAP_FAILED, "mmap");
    if (count > 1) {
        run(arguments + 1);
        _exit(0);
    }
    announce();
    answer(0);
    char *line = NULL, *steps[MAX_WORDS + 1];
    for (size_t size = 0; getline(&line, &size, stdin) > 0;) {
        int words = 0;
        for (char *word = strtok(line, " \n"); word; word = strtok(NULL, " \n")) {
            require(words < MAX_WORDS, "too many steps");
            steps[words++] = word;
        }
        steps[words] = NULL;
        long begin = now(CLOCK_MONOTONIC);
        run(steps);
        answer(now(CLOCK_MONOTONIC) - begin);
    }
    // Unlike exit, this never seeks on stdin.
    _exit(0);
}
