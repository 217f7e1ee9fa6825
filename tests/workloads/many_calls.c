// Makes well over 100 different system calls, the same in every run, in the folder that it is given.
// It takes a network namespace of its own, so that its ports are fixed.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/openat2.h>
#include <linux/sched.h>
#include <net/if.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// All six are passed as longs, so that no register keeps what an earlier call left in it.
#define CALL_(name, a, b, c, d, e, f, ...) \
	syscall(SYS_##name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define CALL(...) CALL_(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

static char room[4096];
static struct iovec parts[] = {{"ab", 2}, {"cde", 3}}, places[] = {{room, 2}, {room + 2, 30}};
static struct timespec moment = {0, 1000};

static void files(void)
{
	int file = CALL(openat, AT_FDCWD, "a", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0640);
	CALL(write, file, "hello\n", 6), CALL(pwrite64, file, "j", 1, 0), CALL(writev, file, parts, 2);
	CALL(lseek, file, -5, SEEK_END), CALL(readv, file, places, 2), CALL(read, file, room, 9);
	CALL(pread64, file, room, 4, 1), CALL(preadv, file, places, 2), CALL(pwritev, file, parts, 2);
	CALL(fsync, file), CALL(fdatasync, file), CALL(ftruncate, file, 7), CALL(truncate, "a", 9);
	CALL(fstat, file, room), CALL(newfstatat, AT_FDCWD, "a", room, AT_SYMLINK_NOFOLLOW);
	CALL(statx, file, "", AT_EMPTY_PATH, STATX_SIZE | STATX_MODE, room);
	CALL(statfs, ".", room), CALL(fstatfs, file, room), CALL(flock, file, LOCK_EX | LOCK_NB);
	CALL(fchmod, file, 0600), CALL(fchmodat, AT_FDCWD, "a", 0644), CALL(fchown, file, -1, 0);
	CALL(fchownat, AT_FDCWD, "a", 0, 0, AT_SYMLINK_NOFOLLOW), CALL(umask, 022);
	CALL(faccessat, AT_FDCWD, "missing", R_OK | W_OK), CALL(faccessat2, AT_FDCWD, "a", R_OK, AT_EACCESS);
	CALL(fcntl, file, F_SETFL, O_APPEND | O_NONBLOCK), CALL(fcntl, file, F_SETFD, FD_CLOEXEC);
	CALL(fadvise64, file, 0, 0, POSIX_FADV_SEQUENTIAL), CALL(fallocate, -1, FALLOC_FL_KEEP_SIZE, 0, 9);
	CALL(getxattr, "a", "user.none", room, 9), CALL(removexattr, "missing", "user.none");
	CALL(utimensat, AT_FDCWD, "a", ((struct timespec[]){{5, 6}, {0, UTIME_OMIT}}));
	CALL(mkdirat, AT_FDCWD, "d", 0755), CALL(mknodat, AT_FDCWD, "fifo", S_IFIFO | 0600);
	int folder = CALL(openat2, AT_FDCWD, "d", &((struct open_how){O_DIRECTORY, 0, RESOLVE_BENEATH}), 24);
	CALL(symlinkat, "../a", folder, "link"), CALL(readlinkat, folder, "link", room, 99);
	CALL(linkat, AT_FDCWD, "a", folder, "b"), CALL(renameat2, folder, "b", folder, "c", RENAME_NOREPLACE);
	CALL(getdents64, folder, room, sizeof room), CALL(fchdir, folder), CALL(chdir, "..");
	CALL(getcwd, room, 999), CALL(unlinkat, folder, "c"), CALL(unlinkat, AT_FDCWD, "d", AT_REMOVEDIR);
	CALL(close, CALL(dup, file)), CALL(dup3, folder, 40, O_CLOEXEC), CALL(close_range, 40, 50);
	int ends[2];
	CALL(pipe2, ends, O_CLOEXEC), CALL(sendfile, ends[1], file, &(long){0}, 3);
	CALL(ioctl, ends[0], FIONREAD, room), CALL(splice, ends[0], 0, file, 0, 3, SPLICE_F_MOVE);
	CALL(inotify_add_watch, CALL(inotify_init1, IN_CLOEXEC), "a", IN_MODIFY | IN_OPEN);
	CALL(close, CALL(memfd_create, "mine", MFD_CLOEXEC));
}

static void waits(void)
{
	int event = CALL(eventfd2, 1, EFD_NONBLOCK), set = CALL(epoll_create1, EPOLL_CLOEXEC);
	CALL(epoll_ctl, set, EPOLL_CTL_ADD, event, &((struct epoll_event){EPOLLIN | EPOLLET, {.u64 = 7}}));
	CALL(epoll_pwait, set, room, 4), CALL(ppoll, &((struct pollfd){event, POLLIN | POLLPRI}), 1);
	fd_set readable = {0};
	FD_SET(event, &readable);
	CALL(pselect6, event + 1, &readable);
	int timer = CALL(timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC);
	CALL(timerfd_gettime, timer, room), CALL(timerfd_settime, timer, 0, &((struct itimerspec){{0}, {99}}));
	CALL(nanosleep, &moment), CALL(clock_nanosleep, CLOCK_MONOTONIC, 0, &moment);
	CALL(clock_getres, CLOCK_REALTIME, room), CALL(clock_gettime, CLOCK_BOOTTIME, room);
	CALL(getitimer, 0, room), CALL(futex, &(int){0}, FUTEX_WAIT_PRIVATE, 0, &moment), CALL(sched_yield, 0);
}

static void talk(int family, void *address, int size)
{
	int server = CALL(socket, family, SOCK_STREAM | SOCK_CLOEXEC), client = CALL(socket, family, SOCK_STREAM);
	CALL(connect, client, address, size), CALL(setsockopt, server, SOL_SOCKET, SO_REUSEADDR, &(int){1}, 4);
	CALL(bind, server, address, size), CALL(listen, server, 5), CALL(getsockname, server, room, &(int){99});
	CALL(connect, client, address, size), CALL(getpeername, client, room, &(int){99});
	int served = CALL(accept4, server, 0, 0, SOCK_NONBLOCK);
	CALL(getsockopt, client, SOL_SOCKET, SO_ERROR, room, &(int){4}), CALL(shutdown, served, SHUT_WR);
	CALL(close, client), CALL(close, served), CALL(close, server);
}

static void network(void)
{
	CALL(unshare, CLONE_NEWNET);
	int first = CALL(socket, AF_INET, SOCK_DGRAM), second = CALL(socket, AF_INET, SOCK_DGRAM, IPPROTO_UDP);
	CALL(ioctl, first, SIOCSIFFLAGS, &((struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}));
	struct sockaddr_in here = {AF_INET, htons(4001), {htonl(INADDR_LOOPBACK)}}, there = here;
	there.sin_port = htons(4002);
	CALL(bind, first, &here, sizeof here), CALL(bind, second, &there, sizeof there);
	CALL(sendto, first, "x", 1, MSG_DONTWAIT, &there, sizeof there);
	CALL(recvfrom, second, room, 9, MSG_PEEK, room + 9, &(int){99});
	CALL(sendmsg, first, &((struct msghdr){&there, sizeof there, parts, 2}), MSG_NOSIGNAL);
	CALL(recvmsg, second, &((struct msghdr){room + 99, 99, places, 2}));
	talk(AF_INET, &here, sizeof here);
	talk(AF_INET6, &(struct sockaddr_in6){AF_INET6, htons(4003), 0, IN6ADDR_LOOPBACK_INIT}, 28);
	talk(AF_UNIX, &(struct sockaddr_un){AF_UNIX, "plug"}, sizeof(struct sockaddr_un));
	CALL(socketpair, AF_UNIX, SOCK_SEQPACKET, 0, room);
}

static void memory(void)
{
	long start = CALL(mmap, 0x10000000, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
	CALL(mprotect, start, 4096, PROT_NONE), CALL(madvise, start, 4096, MADV_DONTNEED);
	CALL(msync, start, 4096, MS_ASYNC), CALL(mincore, start, 4096, room), CALL(mlock, start + 4096, 1);
	CALL(munlock, start + 4096, 1), CALL(munlockall, 0), CALL(munmap, start + 4096, 4096);
	CALL(mremap, start, 4096, 8192, MREMAP_MAYMOVE), CALL(shmget, 0x7e57ab1e, 1, 0400);
}

static void handle(int signal) { (void)signal; }

static void tasks(void)
{
	int self = CALL(getpid, 0);
	CALL(getppid, 0), CALL(gettid, 0), CALL(getuid, 0), CALL(geteuid, 0), CALL(getgid, 0), CALL(getegid, 0);
	CALL(getresuid, room, room, room), CALL(setresgid, -1, -1, -1), CALL(setuid, 0), CALL(uname, room);
	CALL(prctl, PR_SET_DUMPABLE, 1), CALL(getrusage, RUSAGE_CHILDREN, room), CALL(sysinfo, room);
	CALL(prlimit64, 0, RLIMIT_CORE, &((struct rlimit){0, 0})), CALL(getpriority, PRIO_PROCESS);
	CALL(sched_getscheduler, 0), CALL(sched_get_priority_max, SCHED_FIFO), CALL(getrandom, room, 4, GRND_NONBLOCK);
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_RESTART}, 0);
	long signals = 1 << (SIGUSR2 - 1) | 1 << (SIGCHLD - 1);
	CALL(rt_sigprocmask, SIG_BLOCK, &signals, room, 8), CALL(kill, self, SIGUSR1), CALL(tgkill, self, self, SIGUSR2);
	CALL(rt_sigpending, room, 8), CALL(rt_sigtimedwait, &signals, room, 0, 8), CALL(sigaltstack, 0, room);
	if (!CALL(clone3, &((struct clone_args){.flags = CLONE_FS, .exit_signal = SIGCHLD}), 64))
		CALL(exit_group, 7);
	CALL(wait4, -1, room), CALL(waitid, P_ALL, 0, room, WEXITED | WNOHANG);
	CALL(execve, "missing", ((char *[]){"missing", "--first", "second one", 0}));
}

int main(int count, char **words)
{
	if (count != 2 || chdir(words[1]))
		return 2;
	files(), waits(), network(), memory(), tasks();
	return 0;
}
