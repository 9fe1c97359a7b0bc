// Two threads each hold the mutex that the other wants. Three more are idle, and a child reads a pipe.
#include "timed.h"
#include <sys/prctl.h>

static pthread_mutex_t accounts_lock = PTHREAD_MUTEX_INITIALIZER, audit_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both_hold_one;

static FRAME void *transfer(void *unused) {
    pthread_setname_np(pthread_self(), "teller");
    pthread_mutex_lock(&accounts_lock);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(&audit_lock); // the teller stops here
    return unused;
}

static FRAME void *review(void *unused) {
    pthread_setname_np(pthread_self(), "auditor");
    pthread_mutex_lock(&audit_lock);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(&accounts_lock); // the auditor stops here
    return unused;
}

static FRAME void *idle(void *unused) {
    pthread_setname_np(pthread_self(), "idle");
    return pause(), unused;
}

static FRAME void await_orders(int descriptor) { MUST(read(descriptor, &(char){0}, 1) >= 0); }

int main(void) {
    int ends[2];
    MUST(pipe(ends) == 0);
    pid_t child = fork();
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (child == 0) close(ends[1]), await_orders(ends[0]), _exit(0);
    pthread_barrier_init(&both_hold_one, NULL, 2);
    for (int number = 0; number < 3; number++) start_thread(idle, NULL);
    pthread_t teller = start_thread(transfer, NULL);
    start_thread(review, NULL);
    dprintf(STDOUT_FILENO, "pid %d\n", getpid());
    pthread_join(teller, NULL);
}
