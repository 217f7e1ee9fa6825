// Attaches an eBPF program that only returns to each raw tracepoint named, until a signal ends it.

#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **tracepoints) {
    struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    static union bpf_attr load, attach;
    load.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT;
    load.insn_cnt = 2;
    load.insns = (uintptr_t)code;
    load.license = (uintptr_t)"Dual MIT/GPL";
    attach.raw_tracepoint.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    for (int i = 1; i < count; i++) {
        attach.raw_tracepoint.name = (uintptr_t)tracepoints[i];
        if (syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attach, sizeof attach) < 0) {
            perror(tracepoints[i]);
            return 1;
        }
    }
    fputs("attached\n", stderr);
    pause();
}
