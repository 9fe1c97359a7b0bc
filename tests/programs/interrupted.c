// Computes while another thread keeps taking its CPU away, and then spends 100 ms in system calls.
// The other thread comes often and briefly or, given an argument, once between the kernel's ticks.
// Given a second, it only computes, under a filter that forbids it to read its precise CPU time.
#include "burn.h"
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>

static FRAME void *nagging(void *unused) {
    while (usleep(100) == 0) continue;
    return unused;
}

static FRAME void *dodging(void *unused) {
    enum { TICK_US = 4000 };
    while (usleep(TICK_US + 1000 - (long)(ms_on(CLOCK_MONOTONIC) * 1000) % TICK_US) == 0) burn(1);
    return unused;
}

static FRAME void computing(void) { burn(3000); }

static FRAME void computing_in_sandbox(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_clock_gettime, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
    for (struct timeval used = {0}; used.tv_sec < 3;) {
        struct rusage usage;
        spin(5000000);
        MUST(getrusage(RUSAGE_THREAD, &usage) == 0);
        timeradd(&usage.ru_utime, &usage.ru_stime, &used);
    }
}

static FRAME void reading(void) {
    static char buffer[1 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    FOR_CPU_MS(100) MUST(read(zero, buffer, sizeof buffer) > 0);
}

int main(int argc, char **argv) {
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    MUST(sched_setaffinity(0, sizeof one, &one) == 0);
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, argc > 1 ? dodging : nagging, NULL) == 0);
    if (argc > 2) computing_in_sandbox();
    else computing(), reading();
    return 0;
}
