// Waits and works in known ways, and prints `NAME MILLISECONDS` for what it measured itself.
#include "burn.h"
#include <alloca.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/prctl.h>

#define TIMED(total, statement)                    \
    do {                                           \
        double start = ms_on(CLOCK_MONOTONIC);     \
        statement;                                 \
        total += ms_on(CLOCK_MONOTONIC) - start;   \
    } while (0)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_int held, wanted, done;

static FRAME void in_poll(int ms) { MUST(poll(NULL, 0, ms) == 0); }

INLINE void sleep_for(int ms) {
    double slept_ms = 0;
    TIMED(slept_ms, in_poll(ms));
    if (slept_ms > ms + STALL_MS) report_overrun(slept_ms - ms);
}

static FRAME void on_mutex(void) {
    wanted = 1;
    pthread_mutex_lock(&mutex);
}
static FRAME void working(double ms) {
    for (double end = ms_on(CLOCK_MONOTONIC) + ms; ms_on(CLOCK_MONOTONIC) < end;) spin(2000);
}

static FRAME void *busy(void *unused) {
    pthread_setname_np(pthread_self(), "busy");
    pthread_mutex_lock(&mutex);
    for (held = 1; !wanted;) spin(2000);
    working(500);
    pthread_mutex_unlock(&mutex);
    while (!done) spin(2000);
    return unused;
}

static double queued_ms(void) {
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    double ns;
    MUST(file && fscanf(file, "%*f %lf", &ns) == 1);
    fclose(file);
    return ns / 1e6;
}

// Leaves out the waits for a CPU, which it adds to `queued`.
#define THIRD(total, statement)                     \
    do {                                            \
        double before = queued_ms();                \
        TIMED(total, statement);                    \
        double waited = queued_ms() - before;       \
        total -= waited, queued += waited;          \
    } while (0)

static void thirds(void) {
    double polled = 0, locked = 0, worked = 0, queued = 0;
    pthread_t other;
    pthread_create(&other, NULL, busy, NULL);
    while (!held) sched_yield();
    THIRD(polled, sleep_for(500));
    THIRD(locked, on_mutex());
    double start_ms = cpu_ms();
    THIRD(worked, working(500));
    // A hypervisor may have taken the CPU away, which the scheduler does not count as a wait for it.
    double stolen = worked - (cpu_ms() - start_ms);
    worked -= stolen, queued += stolen;
    done = 1;
    pthread_join(other, NULL);
    printf("in_poll %f\non_mutex %f\nworking %f\nqueued %f\n", polled, locked, worked, queued);
}

static FRAME void short_nap(void) { nanosleep(&(struct timespec){0, 200000}, NULL); }
static FRAME void long_nap(void) { ppoll(NULL, 0, &(struct timespec){0, 500000}, NULL); }

static void cycle(void) {
    double worked = 0, shorter = 0, longer = 0;
    prctl(PR_SET_TIMERSLACK, 1);
    for (int round = 0; round < 3000; round++) {
        TIMED(worked, working(0.3));
        TIMED(shorter, short_nap());
        TIMED(longer, long_nap());
    }
    printf("working %f\nshort_nap %f\nlong_nap %f\n", worked, shorter, longer);
}

// Two paths of equal depth, so that a walk which the thread overtakes would mix them.
#define PATH(name, nap)                                                   \
    static FRAME void name##_inner(void) { nap(); }                       \
    static FRAME void name##_middle(void) { name##_inner(); }             \
    static FRAME void name##_outer(void) { name##_middle(); }
// From 15 us, which ends during most walks, to 480 us, which outlasts most.
static void blink(void) { nanosleep(&(struct timespec){0, 15000 << rand() % 6}, NULL); }
PATH(left, blink)
PATH(right, blink)

static void restless(void) {
    prctl(PR_SET_TIMERSLACK, 1);
    for (double end = ms_on(CLOCK_MONOTONIC) + 3000; ms_on(CLOCK_MONOTONIC) < end;) left_outer(), right_outer();
}

static FRAME void with_alloca(int bytes) {
    __asm__ volatile("" : : "r"(memset(alloca(bytes), 0, bytes)) : "memory");
    sleep_for(300);
}

static FRAME void *idle(void *ms) { return in_poll((long)ms), NULL; }

static FRAME void *late_riser(void *unused) {
    sleep_for(700);
    long_nap();
    with_alloca(100);
    return unused;
}

// A pool that is named by its creator, in which one thread wakes after it has gone cold.
static void pool(void) {
    pthread_t threads[21];
    for (int i = 0; i < 21; i++) {
        pthread_create(&threads[i], NULL, i ? idle : late_riser, (void *)1200);
        usleep(1000);
        pthread_setname_np(threads[i], i ? "pool-idle" : "riser");
    }
    for (int i = 0; i < 21; i++) pthread_join(threads[i], NULL);
}

// One busy thread beside many idle ones. It prints the part of its CPU time that went to pauses.
static void crowd(int count) {
    pthread_t thread;
    for (int i = 0; i < count; i++) MUST(pthread_create(&thread, NULL, idle, (void *)1000000) == 0);
    in_poll(1000);
    puts("ready"), fflush(stdout);
    double paused = 0, start = ms_on(CLOCK_MONOTONIC);
    for (double last = start, now; (now = ms_on(CLOCK_MONOTONIC)) < start + 4000; last = now)
        if (now - last > 0.002) paused += now - last;
    printf("paused %f\n", paused / 4000);
}

static void say_pid(void) { printf("pid %d\n", getpid()), fflush(stdout); }

static FRAME void *survivor(void *first) {
    pthread_join((pthread_t)first, NULL);
    for (int i = 0; i < 3; i++) sleep_for(400), working(100);
    return NULL;
}

// The first thread ends before the other has done anything.
static void headless(void) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, survivor, (void *)pthread_self()) == 0);
    say_pid();
    pthread_exit(NULL);
}

static void hung(void) {
    pthread_t thread;
    for (int i = 0; i < 3; i++) MUST(pthread_create(&thread, NULL, idle, (void *)1000000) == 0);
    say_pid();
    pthread_join(thread, NULL);
}

// 400 ms of CPU time in user code, and as much in the kernel.
static FRAME void *half_in_kernel(void *unused) {
    static char buffer[1 << 20];
    FILE *zeroes = fopen("/dev/zero", "r");
    burn(400);
    FOR_CPU_MS(400) MUST(read(fileno(zeroes), buffer, sizeof buffer) > 0);
    return unused;
}

static void kernel(void) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, half_in_kernel, NULL) == 0);
    half_in_kernel(NULL);
    pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "thirds")) thirds();
        if (!strcmp(argv[i], "cycle")) cycle();
        if (!strcmp(argv[i], "restless")) restless();
        if (!strcmp(argv[i], "pool")) pool();
        if (!strcmp(argv[i], "crowd")) crowd(1000);
        if (!strcmp(argv[i], "alloca")) with_alloca(argc * 100);
        if (!strcmp(argv[i], "headless")) headless();
        if (!strcmp(argv[i], "hung")) hung();
        if (!strcmp(argv[i], "kernel")) kernel();
        if (!strcmp(argv[i], "poll")) sleep_for(600);
        if (!strcmp(argv[i], "secret")) prctl(PR_SET_DUMPABLE, 0);
        if (!strcmp(argv[i], "killed")) alarm(1), in_poll(5000);
    }
    return 0;
}
