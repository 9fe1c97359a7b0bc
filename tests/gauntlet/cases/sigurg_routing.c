// A signal sent to the process goes to the one thread that accepts it.
#include "signals.h"
#include <semaphore.h>

static sem_t handled;
static _Thread_local int is_receiver;

static void note(int number, siginfo_t *info, void *context) {
    CHECK(is_receiver, "a thread that blocks SIGURG handled it");
    sem_post(&handled);
}

static void *receive(void *unused) {
    is_receiver = 1;
    mask(SIG_UNBLOCK, SIGURG);
    while (pause() < 0) continue;
    return NULL;
}

int main(void) {
    sem_init(&handled, 0, 0);
    on_signal(SIGURG, note, 0);
    mask(SIG_BLOCK, SIGURG);
    start_thread(receive, 0);
    for (int round = 0; round < 20; round++) {
        burn(25); // In all, longer than a profiler needs to notice a thread that it cannot reach.
        MUST(kill(getpid(), SIGURG) == 0);
        CHECK(RETRY(sem_timedwait(&handled, &(struct timespec){time(NULL) + 10, 0})) == 0,
              "SIGURG %d never reached the thread that accepts it", round);
    }
    return pass();
}
