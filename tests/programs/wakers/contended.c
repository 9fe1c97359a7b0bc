// Eight threads take turns at one mutex, which each holds for 50 µs.
#include "timed.h"

enum { THREADS = 8, ROUNDS = 4000 };

static pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;
static double lost_ms;

static FRAME void inside(void) { work_for(0.05); }
static FRAME void outside(void) { work_for(0.02); }
static FRAME void on_ledger(void) { pthread_mutex_lock(&ledger_lock); }

static FRAME void *worker(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        double start_ms = now_ms();
        on_ledger();
        lost_ms += now_ms() - start_ms;
        inside();
        pthread_mutex_unlock(&ledger_lock);
        outside();
    }
    return unused;
}

#ifdef FOR_JAVA
#define main Java_Waits_contend
#endif

int main(void) {
    pthread_t threads[THREADS];
    for (int at = 0; at < THREADS; at++) threads[at] = start_thread(worker, NULL);
    for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
    print_time("lost", lost_ms, lost_ms);
    return 0;
}
