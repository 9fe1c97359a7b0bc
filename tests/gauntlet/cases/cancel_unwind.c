// C++ exceptions and pthread_cancel run the same unwinder, with the same locks, that
// a sample handler may want; interpreters such as Lua raise errors with longjmp.
// cflags: -fexceptions
#include "gauntlet.h"
#include <execinfo.h>
#include <semaphore.h>
#include <setjmp.h>

enum { DEPTH = 30 };
static __thread int *cleanups;
static sem_t ready;

static void count_cleanup(int *unused) { ++*cleanups; }

static __attribute__((noinline)) void descend(int depth) {
    __attribute__((cleanup(count_cleanup), unused)) int scope = depth;
    if (depth > 1) return descend(depth - 1);
    sem_post(&ready);
    for (int i = 0; i < INT_MAX; i++) {
        void *frames[DEPTH];
        backtrace(frames, DEPTH);
        pthread_testcancel();
    }
}

static void *victim(void *counter) {
    cleanups = counter;
    descend(DEPTH);
    return NULL;
}

static void *spinner(void *unused) {
    sem_post(&ready);
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    spin(LONG_MAX);
    return NULL;
}

// Cancels a thread once it has run for 1 to 4.5 ms, so as to meet a sampler at every phase.
static void cancel(void *(*body)(void *), int *counter, int round) {
    pthread_t thread = start_thread(body, (long)counter);
    clockid_t its_clock;
    MUST(pthread_getcpuclockid(thread, &its_clock) == 0);
    RETRY(sem_wait(&ready));
    while (ms_on(its_clock) < 1 + round / 35.0)
        if (round % 2) usleep(100);
        else burn(0.1);
    MUST(pthread_cancel(thread) == 0);
    CHECK(join(thread) == PTHREAD_CANCELED, "a thread was not cancelled");
}

static __attribute__((noinline)) void raise_error(jmp_buf target) { longjmp(target, 1); }

static void catch_error(void) {
    jmp_buf target;
    if (setjmp(target) == 0) raise_error(target);
}

int main(void) {
    sem_init(&ready, 0, 0);
    for (int round = 0; round < 120; round++) {
        int count = 0;
        cancel(victim, &count, round);
        CHECK(count == DEPTH, "%d of %d cleanups ran", count, DEPTH);
        cancel(spinner, NULL, round);
        for (int i = 0; i < 400000; i++) catch_error();
    }
    return pass();
}
