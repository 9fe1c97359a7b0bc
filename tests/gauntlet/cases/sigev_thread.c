// libc starts threads of its own for timers. They may do whatever other threads do.
#include "signals.h"
#include <semaphore.h>

static sem_t done;

static void expire(union sigval unused) {
    mask(SIG_UNBLOCK, SIGURG);
    burn(20);
    raise(SIGURG);
    join(start_thread(burner, 20));
    pid_t pid = must_fork();
    if (pid == 0) burn(20), _exit(0);
    expect_success(pid, "the child");
    sem_post(&done);
}

int main(void) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = expire};
    sem_init(&done, 0, 0);
    on_signal(SIGURG, count_signal, 0);
    MUST(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    for (int round = 1; round <= 4; round++) {
        MUST(timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1000}}, NULL) == 0);
        RETRY(sem_wait(&done));
        CHECK(received == round, "%d signals gave %d calls", round, received);
    }
    return pass();
}
