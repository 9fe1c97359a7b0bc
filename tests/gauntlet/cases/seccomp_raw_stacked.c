// Such a filter comes on top of another, as in a container, and goes on threads that are running.
#include "seccomp.h"

static pthread_barrier_t confined;

static void *work(void *unused) {
    burn(20);
    pthread_barrier_wait(&confined);
    pthread_barrier_wait(&confined);
    return join(start_thread(burner, 150));
}

int main(void) {
    install(filter(CALLS(SYS_kexec_load), SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW));
    pthread_barrier_init(&confined, NULL, 2);
    pthread_t thread = start_thread(work, 0);
    burn(20);
    pthread_barrier_wait(&confined);
    install_raw(filter(CALLS(SYS_perf_event_open, PRIVILEGED_CALLS), SECCOMP_RET_TRAP, SECCOMP_RET_ALLOW),
                SECCOMP_FILTER_FLAG_TSYNC);
    pthread_barrier_wait(&confined);
    burn(150);
    join(thread);
    return pass();
}
