// Browsers put one filter on all their threads at once, while those are running.
#include "seccomp.h"

// More than there are CPUs for, so that some wait for one in the middle of whatever they were doing.
#define THREADS 16
#define ROUNDS 12

static pthread_barrier_t started;
static atomic_int is_confined;

static __attribute__((noinline)) void *work(void *depth) {
    if (depth) return (char *)work((char *)depth - 1) + is_confined;
    pthread_barrier_wait(&started);
    while (!is_confined) burn(0.1);
    burn(0.5);
    return NULL;
}

static void confine_running_threads(struct sock_fprog *program) {
    pthread_barrier_init(&started, NULL, THREADS + 1);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) threads[i] = start_thread(work, 500);
    pthread_barrier_wait(&started);
    burn(6);
    MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, program) == 0);
    is_confined = 1;
    burn(10);
    for (int i = 0; i < THREADS; i++) join(threads[i]);
}

int main(void) {
    for (int round = 0; round < ROUNDS; round++) {
        pid_t pid = must_fork();
        if (pid == 0) {
            confine_running_threads(ALLOW_ONLY(BASIC_CALLS, JOIN_CALLS));
            exit(0);
        }
        expect_success(pid, "a process that may not return from handlers");
    }
    confine_running_threads(ALLOW_ONLY(BASIC_CALLS, JOIN_CALLS, SYS_rt_sigreturn));
    return pass();
}
