//! Every system call of x86-64 and arm64, by class. Arguments past those that are listed are values.

use super::Argument::{self, *};
use super::Signature;
use super::Struct::*;
use super::constants::*;

macro_rules! calls {
    ($($name:ident $(as $traced:ident)? ($($argument:expr),*) $(-> $result:ident)?;)*) => {
        &[$(Signature {
            name: stringify!($name),
            traced_as: [$(stringify!($traced),)? stringify!($name)][0],
            arguments: &[$($argument),*],
            result: [$($result,)? Value][0],
        }),*]
    };
}

const OPTION: Argument = By(
    1,
    &[
        (0, Named(IP_OPTION)),
        (1, Named(SOCKET_OPTION)),
        (6, Named(TCP_OPTION)),
        (17, Named(UDP_OPTION)),
        (41, Named(IPV6_OPTION)),
        (270, Named(NETLINK_OPTION)),
    ],
);
const PROTOCOL: Argument =
    By(0, &[(2, Named(IP_PROTOCOL)), (10, Named(IP_PROTOCOL)), (16, Named(NETLINK))]);
/// After `F_SETFD`, `F_SETFL`, `F_SETSIG` and `F_ADD_SEALS`.
const FCNTL_ARGUMENT: Argument = By(
    1,
    &[(2, Named(DESCRIPTOR_FLAGS)), (4, Named(OPEN)), (10, Named(SIGNAL)), (1033, Named(SEALS))],
);
/// The result of `F_DUPFD` and `F_DUPFD_CLOEXEC`.
const DUPLICATE: Argument = By(1, &[(0, Descriptor), (1030, Descriptor)]);
/// After `PR_SET_PDEATHSIG`.
const PRCTL_ARGUMENT: Argument = By(0, &[(1, Named(SIGNAL))]);
/// For the operations that wait.
const FUTEX_TIMEOUT: Argument = InIf(Timespec, 1, 1 | 1 << 6 | 1 << 9 | 1 << 11 | 1 << 13);

pub const FILE: &[Signature] = calls! {
    access(Text, Named(ACCESS));
    acct(Text);
    chdir(Text);
    chmod(Text, Mode);
    chown(Text);
    chroot(Text);
    creat(Text, Mode) -> Descriptor;
    faccessat(Directory, Text, Named(ACCESS));
    faccessat2(Directory, Text, Named(ACCESS), Named(AT_ACCESS));
    fanotify_mark(Descriptor, Named(FANOTIFY_MARK), Named(FANOTIFY), Directory, Text);
    fchmodat(Directory, Text, Mode);
    fchmodat2(Directory, Text, Mode, Named(AT));
    fchownat(Directory, Text, Value, Value, Named(AT));
    file_getattr(Directory, Text, Value, Value, Named(AT));
    file_setattr(Directory, Text, Value, Value, Named(AT));
    fspick(Directory, Text, Named(FSPICK)) -> Descriptor;
    futimesat(Directory, Text, In(Timevals));
    getcwd(Out(Link));
    getxattr(Text, Text);
    getxattrat(Directory, Text, Named(AT), Text);
    inotify_add_watch(Descriptor, Text, Named(INOTIFY));
    lchown(Text);
    lgetxattr(Text, Text);
    link(Text, Text);
    linkat(Directory, Text, Directory, Text, Named(AT));
    listxattr(Text, Memory);
    listxattrat(Directory, Text, Named(AT), Memory);
    llistxattr(Text, Memory);
    lremovexattr(Text, Text);
    lsetxattr(Text, Text, Value, Value, Named(XATTR));
    lstat as newlstat(Text, Out(Stat));
    mkdir(Text, Mode);
    mkdirat(Directory, Text, Mode);
    mknod(Text, Mode);
    mknodat(Directory, Text, Mode);
    mount(Text, Text, Text, Named(MOUNT));
    mount_setattr(Directory, Text, Named(AT));
    move_mount(Directory, Text, Directory, Text, Named(MOVE_MOUNT));
    name_to_handle_at(Directory, Text, Value, Value, Named(AT_HANDLE));
    newfstatat(Directory, Text, Out(Stat), Named(AT));
    open(Text, Named(OPEN), NewMode) -> Descriptor;
    open_tree(Directory, Text, Named(OPEN_TREE)) -> Descriptor;
    open_tree_attr(Directory, Text, Named(OPEN_TREE)) -> Descriptor;
    openat(Directory, Text, Named(OPEN), NewMode) -> Descriptor;
    openat2(Directory, Text, In(OpenHow)) -> Descriptor;
    pivot_root(Text, Text);
    quotactl(Named(QUOTA), Text);
    readlink(Text, Out(Link));
    readlinkat(Directory, Text, Out(Link));
    removexattr(Text, Text);
    removexattrat(Directory, Text, Named(AT), Text);
    rename(Text, Text);
    renameat(Directory, Text, Directory, Text);
    renameat2(Directory, Text, Directory, Text, Named(RENAME));
    rmdir(Text);
    setxattr(Text, Text, Value, Value, Named(XATTR));
    setxattrat(Directory, Text, Named(AT), Text);
    stat as newstat(Text, Out(Stat));
    statfs(Text);
    statx(Directory, Text, Named(AT), Named(STATX), Out(Statx));
    swapoff(Text);
    swapon(Text, Named(SWAP));
    symlink(Text, Text);
    symlinkat(Text, Directory, Text);
    truncate(Text);
    umount2 as umount(Text, Named(UMOUNT));
    unlink(Text);
    unlinkat(Directory, Text, Named(AT_UNLINK));
    uselib(Text);
    utime(Text);
    utimensat(Directory, Text, In(Timespecs), Named(AT));
    utimes(Text, In(Timevals));
};

pub const NETWORK: &[Signature] = calls! {
    accept(Descriptor, Out(Address)) -> Descriptor;
    accept4(Descriptor, Out(Address), Value, Named(SOCKET_FLAGS)) -> Descriptor;
    bind(Descriptor, In(Address));
    connect(Descriptor, In(Address));
    getpeername(Descriptor, Out(Address));
    getsockname(Descriptor, Out(Address));
    getsockopt(Descriptor, Named(LEVEL), OPTION, Out(SocketOption));
    listen(Descriptor);
    recvfrom(Descriptor, Output, Value, Named(MESSAGE), Out(Address));
    recvmmsg(Descriptor, Value, Value, Named(MESSAGE), In(Timespec));
    recvmsg(Descriptor, Out(Message), Named(MESSAGE));
    sendfile as sendfile64(Descriptor, Descriptor, In(Offset));
    sendmmsg(Descriptor, In(Message), Value, Named(MESSAGE));
    sendmsg(Descriptor, In(Message), Named(MESSAGE));
    sendto(Descriptor, Input, Value, Named(MESSAGE), In(Address));
    setsockopt(Descriptor, Named(LEVEL), OPTION, In(SocketOption));
    shutdown(Descriptor, Named(SHUTDOWN));
    socket(Named(FAMILY), Named(SOCKET_TYPE), PROTOCOL) -> Descriptor;
    socketpair(Named(FAMILY), Named(SOCKET_TYPE), PROTOCOL, Out(Pair));
};

pub const PROCESS: &[Signature] = calls! {
    clone(Named(CLONE), Hex, Value, Value, Hex);
    clone3(In(CloneArgs));
    execve(Program, In(Arguments), In(Environment));
    execveat(Directory, Program, In(Arguments), In(Environment), Named(AT));
    pidfd_getfd(Descriptor) -> Descriptor;
    pidfd_open(Value, Named(PIDFD)) -> Descriptor;
    wait4(Value, Out(WaitStatus), Named(WAIT));
    waitid(Named(WAIT_FOR), Value, Out(SignalInfo), Named(WAITID));
    exit(); exit_group(); fork(); vfork();
};

pub const SENDING: &[Signature] = calls! {
    kill(Value, Named(SIGNAL));
    pidfd_send_signal(Descriptor, Named(SIGNAL), In(SignalInfo), Named(PIDFD_SIGNAL));
    rt_sigqueueinfo(Value, Named(SIGNAL), In(SignalInfo));
    rt_tgsigqueueinfo(Value, Value, Named(SIGNAL), In(SignalInfo));
    tgkill(Value, Value, Named(SIGNAL));
    tkill(Value, Named(SIGNAL));
};

pub const SIGNALS: &[Signature] = calls! {
    rt_sigaction(Named(SIGNAL), In(SignalAction), Out(SignalAction));
    rt_sigpending(Out(SignalSet));
    rt_sigprocmask(Named(SIGNAL_MASK), In(SignalSet), Out(SignalSet));
    rt_sigsuspend(In(SignalSet));
    rt_sigtimedwait(In(SignalSet), Out(SignalInfo), In(Timespec));
    signalfd(Descriptor, In(SignalSet)) -> Descriptor;
    signalfd4(Descriptor, In(SignalSet), Value, Named(SIGNALFD)) -> Descriptor;
    pause(); rt_sigreturn(); sigaltstack();
};

pub const MEMORY: &[Signature] = calls! {
    brk(Hex) -> Hex;
    get_mempolicy(Value, Value, Value, Hex, Named(GET_POLICY));
    madvise(Hex, Value, Named(MADVISE));
    map_shadow_stack(Hex) -> Hex;
    mbind(Hex, Value, Named(MEMORY_POLICY), Value, Value, Named(MOVE_PAGES));
    mincore(Hex);
    mlock(Hex);
    mlock2(Hex, Value, Named(MLOCK));
    mlockall(Named(MLOCKALL));
    mmap(Hex, Value, Named(PROT), Named(MAP), Descriptor, Hex) -> Hex;
    move_pages(Value, Value, Value, Value, Value, Named(MOVE_PAGES));
    mprotect(Hex, Value, Named(PROT));
    mremap(Hex, Value, Value, Named(MREMAP), Hex) -> Hex;
    mseal(Hex);
    msync(Hex, Value, Named(MSYNC));
    munlock(Hex);
    munmap(Hex);
    pkey_alloc(Value, Named(PKEY));
    pkey_mprotect(Hex, Value, Named(PROT));
    process_madvise(Descriptor, Value, Value, Named(MADVISE));
    process_mrelease(Descriptor);
    remap_file_pages(Hex, Value, Named(PROT), Value, Named(MAP));
    set_mempolicy(Named(MEMORY_POLICY));
    set_mempolicy_home_node(Hex);
    migrate_pages(); munlockall(); pkey_free();
};

pub const IPC: &[Signature] = calls! {
    msgctl(Value, Named(MSGCTL));
    msgget(Hex, Named(IPC_GET));
    msgrcv(Value, Value, Value, Value, Named(IPC_MESSAGE));
    msgsnd(Value, Value, Value, Named(IPC_MESSAGE));
    semctl(Value, Value, Named(SEMCTL), Hex);
    semget(Hex, Value, Named(IPC_GET));
    semtimedop(Value, Value, Value, In(Timespec));
    shmat(Value, Memory, Named(SHMAT)) -> Hex;
    shmctl(Value, Named(SHMCTL));
    shmdt(Memory);
    shmget(Hex, Value, Named(IPC_GET));
    semop();
};

pub const CREDENTIALS: &[Signature] = calls! {
    getresgid(Out(Int), Out(Int), Out(Int));
    getresuid(Out(Int), Out(Int), Out(Int));
    prctl(Named(PRCTL), PRCTL_ARGUMENT, Hex, Hex, Hex);
    capget(); capset(); getegid(); geteuid(); getgid(); getgroups(); getuid(); setfsgid();
    setfsuid(); setgid(); setgroups(); setregid(); setresgid(); setresuid(); setreuid(); setuid();
};

pub const CLOCKS: &[Signature] = calls! {
    clock_adjtime(Named(CLOCK));
    clock_getres(Named(CLOCK), Out(Timespec));
    clock_gettime(Named(CLOCK), Out(Timespec));
    clock_settime(Named(CLOCK), In(Timespec));
    gettimeofday(Out(Timeval));
    settimeofday(In(Timeval));
    adjtimex(); time();
};

pub const OTHERS: &[Signature] = calls! {
    _sysctl as sysctl();
    add_key(Text, Text, Value, Value, Named(KEYRING));
    arch_prctl(Named(ARCH_PRCTL), Hex);
    bpf(Named(BPF));
    cachestat(Descriptor);
    clock_nanosleep(Named(CLOCK), Named(TIMER), In(Timespec));
    close(Descriptor);
    close_range(Value, Value, Named(CLOSE_RANGE));
    copy_file_range(Descriptor, In(Offset), Descriptor, In(Offset));
    delete_module(Text, Named(STATUS));
    dup(Descriptor) -> Descriptor;
    dup2(Descriptor, Descriptor) -> Descriptor;
    dup3(Descriptor, Descriptor, Named(STATUS)) -> Descriptor;
    epoll_create() -> Descriptor;
    epoll_create1(Named(EPOLL_CREATE)) -> Descriptor;
    epoll_ctl(Descriptor, Named(EPOLL_CTL), Descriptor, In(EpollEvent));
    epoll_pwait(Descriptor, Out(EpollEvents), Value, Value, In(SignalSet));
    epoll_pwait2(Descriptor, Out(EpollEvents), Value, In(Timespec), In(SignalSet));
    epoll_wait(Descriptor, Out(EpollEvents));
    eventfd() -> Descriptor;
    eventfd2(Value, Named(EVENTFD)) -> Descriptor;
    fadvise64 as fadvise64_64(Descriptor, Value, Value, Named(FADVISE));
    fallocate(Descriptor, Named(FALLOCATE));
    fanotify_init(Named(FANOTIFY_INIT), Named(OPEN)) -> Descriptor;
    fchdir(Descriptor);
    fchmod(Descriptor, Mode);
    fchown(Descriptor);
    fchroot(Descriptor);
    fcntl(Descriptor, Named(FCNTL), FCNTL_ARGUMENT) -> DUPLICATE;
    fdatasync(Descriptor);
    fgetxattr(Descriptor, Text);
    finit_module(Descriptor, Text, Named(MODULE_INIT));
    flistxattr(Descriptor, Memory);
    flock(Descriptor, Named(FLOCK));
    fremovexattr(Descriptor, Text);
    fsconfig(Descriptor, Named(FSCONFIG), Text);
    fsetxattr(Descriptor, Text, Value, Value, Named(XATTR));
    fsmount(Descriptor, Named(FSMOUNT), Named(MOUNT_ATTR)) -> Descriptor;
    fsopen(Text, Named(FSOPEN)) -> Descriptor;
    fstat as newfstat(Descriptor, Out(Stat));
    fstatfs(Descriptor);
    fsync(Descriptor);
    ftruncate(Descriptor);
    futex(Value, Named(FUTEX), Value, FUTEX_TIMEOUT, Value, Hex);
    futex_wait(Value, Value, Hex, Named(FUTEX2), In(Timespec), Named(CLOCK));
    futex_waitv(Value, Value, Value, In(Timespec), Named(CLOCK));
    futex_wake(Value, Hex, Value, Named(FUTEX2));
    getcpu(Out(Int), Out(Int));
    getdents(Descriptor);
    getdents64(Descriptor);
    getitimer(Named(ITIMER), Out(Itimerval));
    getpriority(Named(PRIORITY));
    getrandom(Value, Value, Named(RANDOM));
    getrlimit(Named(RESOURCE), Out(Limit));
    getrusage(Named(USAGE));
    init_module(Value, Value, Text);
    inotify_init() -> Descriptor;
    inotify_init1(Named(INOTIFY_INIT)) -> Descriptor;
    inotify_rm_watch(Descriptor);
    io_cancel(Hex);
    io_destroy(Hex);
    io_getevents(Hex, Value, Value, Value, In(Timespec));
    io_pgetevents(Hex, Value, Value, Value, In(Timespec));
    io_submit(Hex);
    io_uring_enter(Descriptor, Value, Value, Named(URING_ENTER));
    io_uring_register(Descriptor, Named(URING_REGISTER));
    io_uring_setup() -> Descriptor;
    ioctl(Descriptor, Named(IOCTL), Hex);
    ioprio_get(Named(IO_PRIORITY));
    ioprio_set(Named(IO_PRIORITY));
    kcmp(Value, Value, Named(KCMP));
    kexec_file_load(Descriptor, Descriptor, Value, Memory, Named(KEXEC_FILE));
    kexec_load(Hex, Value, Value, Named(KEXEC));
    keyctl(Named(KEYCTL), Hex, Hex, Hex, Hex);
    landlock_add_rule(Descriptor, Named(LANDLOCK_RULE));
    landlock_create_ruleset(Value, Value, Named(LANDLOCK_CREATE));
    landlock_restrict_self(Descriptor);
    listmount(Value, Value, Value, Named(LISTMOUNT));
    lseek(Descriptor, Value, Named(WHENCE));
    lsm_get_self_attr(Named(LSM_ATTR));
    lsm_set_self_attr(Named(LSM_ATTR));
    membarrier(Named(MEMBARRIER));
    memfd_create(Text, Named(MEMFD)) -> Descriptor;
    memfd_secret(Named(STATUS)) -> Descriptor;
    mq_getsetattr(Descriptor);
    mq_notify(Descriptor);
    mq_open(Text, Named(OPEN), NewMode) -> Descriptor;
    mq_timedreceive(Descriptor, Output, Value, Value, In(Timespec));
    mq_timedsend(Descriptor, Input, Value, Value, In(Timespec));
    mq_unlink(Text);
    nanosleep(In(Timespec));
    open_by_handle_at(Directory, Value, Named(OPEN)) -> Descriptor;
    perf_event_open(Value, Value, Value, Descriptor, Named(PERF)) -> Descriptor;
    personality as arm64_personality(Named(PERSONALITY));
    pipe(Out(Pair));
    pipe2(Out(Pair), Named(STATUS));
    poll(Both(PollDescriptors));
    ppoll(Both(PollDescriptors), Value, In(Timespec), In(SignalSet));
    pread64(Descriptor, Output);
    preadv(Descriptor, Both(Vectors));
    preadv2(Descriptor, Both(Vectors), Value, Value, Value, Named(READ_WRITE));
    prlimit64(Value, Named(RESOURCE), In(Limit), Out(Limit));
    process_vm_readv(Value, Both(Vectors));
    process_vm_writev(Value, In(Vectors));
    pselect6(Value, In(DescriptorSet), In(DescriptorSet), In(DescriptorSet), In(Timespec));
    ptrace(Named(PTRACE), Value, Hex, Hex);
    pwrite64(Descriptor, Input);
    pwritev(Descriptor, In(Vectors));
    pwritev2(Descriptor, In(Vectors), Value, Value, Value, Named(READ_WRITE));
    quotactl_fd(Descriptor, Named(QUOTA));
    read(Descriptor, Output);
    readahead(Descriptor);
    readv(Descriptor, Both(Vectors));
    reboot(Hex, Hex, Named(REBOOT));
    request_key(Text, Text, Value, Named(KEYRING));
    rseq(Value, Value, Named(RSEQ), Hex);
    sched_get_priority_max(Named(POLICY));
    sched_get_priority_min(Named(POLICY));
    sched_getparam(Value, Out(Int));
    sched_rr_get_interval(Value, Out(Timespec));
    sched_setparam(Value, In(Int));
    sched_setscheduler(Value, Named(POLICY), In(Int));
    seccomp(Named(SECCOMP), Named(SECCOMP_FLAGS));
    select(Value, In(DescriptorSet), In(DescriptorSet), In(DescriptorSet), In(Timeval));
    setdomainname(Input);
    sethostname(Input);
    setitimer(Named(ITIMER), In(Itimerval), Out(Itimerval));
    setns(Descriptor, Named(UNSHARE));
    setpriority(Named(PRIORITY));
    setrlimit(Named(RESOURCE), In(Limit));
    splice(Descriptor, In(Offset), Descriptor, In(Offset), Value, Named(SPLICE));
    sync_file_range(Descriptor, Value, Value, Named(SYNC_RANGE));
    syncfs(Descriptor);
    syslog(Named(SYSLOG), Memory);
    tee(Descriptor, Descriptor, Value, Named(SPLICE));
    timer_create(Named(CLOCK), Value, Out(Int));
    timer_gettime(Value, Out(Itimerspec));
    timer_settime(Value, Named(TIMER), In(Itimerspec), Out(Itimerspec));
    timerfd_create(Named(CLOCK), Named(TIMERFD_CREATE)) -> Descriptor;
    timerfd_gettime(Descriptor, Out(Itimerspec));
    timerfd_settime(Descriptor, Named(TIMERFD), In(Itimerspec), Out(Itimerspec));
    umask(Mode) -> Mode;
    uname as newuname();
    unshare(Named(UNSHARE));
    userfaultfd(Named(USERFAULT)) -> Descriptor;
    vmsplice(Descriptor, Value, Value, Named(SPLICE));
    write(Descriptor, Input);
    writev(Descriptor, In(Vectors));
    alarm(); futex_requeue(); get_robust_list(); getpgid(); getpgrp(); getpid(); getppid();
    getsid(); gettid(); io_setup(); ioperm(); iopl(); listns(); lookup_dcookie();
    lsm_list_modules(); modify_ldt(); restart_syscall(); rseq_slice_yield(); sched_getaffinity();
    sched_getattr(); sched_getscheduler(); sched_setaffinity(); sched_setattr(); sched_yield();
    set_robust_list(); set_tid_address(); setpgid(); setsid(); statmount(); sync(); sysfs();
    sysinfo(); timer_delete(); timer_getoverrun(); times(); uprobe(); uretprobe(); ustat();
    vhangup();
};
