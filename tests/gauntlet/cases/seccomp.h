// Seccomp filters that list system calls.
#pragma once
#include "gauntlet.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>

#define CALLS(...) ((const int[]){__VA_ARGS__, -1})
#define ALLOW_ONLY(...) filter(CALLS(__VA_ARGS__), SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS)

// What burn(), pass() and returning from main need.
#define BASIC_CALLS SYS_clock_gettime, SYS_write, SYS_exit_group
// What libc needs to end a thread and to join it.
#define JOIN_CALLS SYS_futex, SYS_madvise, SYS_exit, SYS_rt_sigprocmask, SYS_munmap
// What a hardened service is denied, and a profiler may want.
#define PROFILING_CALLS \
    SYS_perf_event_open, SYS_process_vm_readv, SYS_ptrace, SYS_close_range, SYS_memfd_create
// More of what systemd, Docker and Firejail deny.
#define PRIVILEGED_CALLS SYS_unshare, SYS_setns, SYS_bpf, SYS_mknodat, SYS_munlock, SYS_execve

COMMON struct sock_fprog *filter(const int *calls, unsigned if_listed, unsigned otherwise) {
    static struct sock_filter code[200];
    static struct sock_fprog program = {.filter = code};
    struct sock_filter *next = code;
    *next++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr));
    for (; *calls >= 0; calls++) {
        *next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, *calls, 0, 1);
        *next++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, if_listed);
    }
    *next++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, otherwise);
    program.len = next - code;
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    return &program;
}

COMMON void install(struct sock_fprog *program) {
    MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program) == 0);
}

// Go and rustix make system calls without libc, so no wrapper sees their filters go in.
COMMON void install_raw(struct sock_fprog *program, long flags) {
    long result;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(SYS_seccomp), "D"(SECCOMP_SET_MODE_FILTER), "S"(flags), "d"(program)
                     : "rcx", "r11", "memory");
    MUST(result == 0);
}
