// A filter is put on all threads while some have just started, and wait long for a crowded CPU.
// The thread that installs it has another CPU, so it cannot yield to them.
#include "seccomp.h"

#define THREADS 24
#define ROUNDS 8

static atomic_int is_confined;
static pthread_attr_t on_crowded_cpu;

static void *work(void *unused) {
    while (!is_confined) burn(0.1);
    burn(4);
    return unused;
}

static void confine_crowd(int after_ms) {
    struct sock_fprog *program =
        ALLOW_ONLY(BASIC_CALLS, JOIN_CALLS, SYS_rt_sigreturn, SYS_set_robust_list, SYS_rseq);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        MUST(pthread_create(&threads[i], &on_crowded_cpu, work, NULL) == 0);
    usleep(after_ms * 1000);
    MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, program) == 0);
    is_confined = 1;
    for (int i = 0; i < THREADS; i++) join(threads[i]);
}

int main(void) {
    cpu_set_t crowded = {0}, others;
    MUST(sched_getaffinity(0, sizeof others, &others) == 0);
    int cpu = sched_getcpu();
    CPU_SET(cpu, &crowded);
    if (CPU_COUNT(&others) > 1) CPU_CLR(cpu, &others);
    MUST(sched_setaffinity(0, sizeof others, &others) == 0);
    pthread_attr_init(&on_crowded_cpu);
    MUST(pthread_attr_setaffinity_np(&on_crowded_cpu, sizeof crowded, &crowded) == 0);
    for (int round = 1; round <= ROUNDS; round++) {
        pid_t pid = must_fork();
        if (pid == 0) {
            confine_crowd(round);
            exit(0);
        }
        expect_success(pid, "a process whose threads were crowded");
    }
    burn(400);
    return pass();
}
