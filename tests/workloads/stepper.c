/* stepper PROGRAM [ARG]...: prints the address of every instruction that an x86-64 program runs. */
#include <stddef.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    pid_t child = fork();
    if (child == 0) {
        ptrace(PTRACE_TRACEME, 0, NULL, NULL);
        execve(argv[1], argv + 1, (char *[]){NULL});
        _exit(127);
    }
    int status = 0;
    long last = 0;
    while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
        long ip = ptrace(PTRACE_PEEKUSER, child, offsetof(struct user, regs.rip), NULL);
        /* A string instruction stops once for each repetition. */
        if (ip != last)
            printf("%lx\n", ip);
        last = ip;
        ptrace(PTRACE_SINGLESTEP, child, NULL, NULL);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
