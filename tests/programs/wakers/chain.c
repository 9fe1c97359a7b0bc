// The main thread waits for a pipe. Its writer, in another process, waits for a thread to end, which
// waits for a mutex, whose holder waits for a condition. Each works once it has been woken. All the
// while, a thread that nobody waits for is busy.
#include "timed.h"

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER, guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static atomic_int is_held, is_ready, is_over;
static int ends[2];

#define STAGE(name, ms)                       \
    static FRAME void name(void) {            \
        double took_ms = work_for(ms);        \
        print_time(#name, took_ms, took_ms);  \
    }

STAGE(before_signal, 500)
STAGE(before_unlock, 400)
STAGE(before_end, 600)
STAGE(before_write, 450)
STAGE(before_exit, 400)

static FRAME void *signaller(void *unused) {
    before_signal();
    pthread_mutex_lock(&guard);
    is_ready = 1;
    pthread_mutex_unlock(&guard);
    pthread_cond_signal(&condition);
    return unused;
}

static FRAME void on_condition(void) {
    pthread_mutex_lock(&guard);
    while (!is_ready) pthread_cond_wait(&condition, &guard);
    pthread_mutex_unlock(&guard);
}

static FRAME void *holder(void *unused) {
    pthread_mutex_lock(&table_lock);
    is_held = 1;
    on_condition();
    before_unlock();
    pthread_mutex_unlock(&table_lock);
    return unused;
}

static FRAME void on_mutex(void) { pthread_mutex_lock(&table_lock); }

static FRAME void *locker(void *unused) {
    on_mutex();
    before_end();
    return unused;
}

static FRAME void on_join(pthread_t thread) { pthread_join(thread, NULL); }

static FRAME void writer(void) {
    start_thread(holder, NULL);
    while (!is_held) usleep(100);
    pthread_t thread = start_thread(locker, NULL);
    settle();
    start_thread(signaller, NULL);
    on_join(thread);
    before_write();
    MUST(write(ends[1], "", 1) == 1);
}

static FRAME void *bystander(void *unused) {
    while (!is_over) spin(2000);
    return unused;
}

static FRAME void on_pipe(void) { MUST(read(ends[0], &(char){0}, 1) == 1); }

int main(void) {
    double start_ms = now_ms();
    MUST(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) writer(), _exit(0);
    pthread_t busy = start_thread(bystander, NULL);
    on_pipe();
    before_exit();
    is_over = 1;
    pthread_join(busy, NULL);
    reap(child);
    print_time("main", now_ms() - start_ms, now_ms() - start_ms);
}
