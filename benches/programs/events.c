// Does one thing many times over, and prints what that cost. Usage: events WHAT COUNT
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), _exit(1)))

static pthread_barrier_t all_have_worked;

static double us_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static void *do_nothing(void *unused) { return unused; }

static void threads(int count) {
    for (pthread_t thread; count-- > 0;)
        MUST(pthread_create(&thread, NULL, do_nothing, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void forks(int count) {
    while (count-- > 0) {
        if (fork() == 0) _exit(0);
        MUST(wait(NULL) > 0);
    }
}

// Two processes pass a byte back and forth on one core.
static void switches(int count) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    int there[2], back[2];
    MUST(sched_setaffinity(0, sizeof one, &one) == 0 && pipe(there) == 0 && pipe(back) == 0);
    char byte = 0;
    if (fork() == 0) {
        while (count-- > 0) MUST(read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1);
        _exit(0);
    }
    while (count-- > 0) MUST(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
    MUST(wait(NULL) > 0);
}

__attribute__((noipa)) static int work(int depth, double us) {
    if (depth > 0) return work(depth - 1, us) + 1;
    while (us_on(CLOCK_THREAD_CPUTIME_ID) < us)
        for (volatile int i = 0; i < 10000; i++) {}
    return 0;
}

static void *work_and_stay(void *unused) {
    work(30, 20000);
    pthread_barrier_wait(&all_have_worked);
    pause();
    return unused;
}

// Private memory, with page tables, once this many further threads have each been sampled.
static void memory(int count) {
    pthread_barrier_init(&all_have_worked, NULL, count + 1);
    for (pthread_t thread; count-- > 0;) MUST(pthread_create(&thread, NULL, work_and_stay, NULL) == 0);
    work(30, 200000);
    pthread_barrier_wait(&all_have_worked);
    char line[256];
    long total = 0, kb;
    for (FILE *file = fopen("/proc/self/smaps_rollup", "r"); fgets(line, sizeof line, file);)
        if (sscanf(line, "Anonymous: %ld", &kb) == 1) total += kb;
    for (FILE *file = fopen("/proc/self/status", "r"); fgets(line, sizeof line, file);)
        if (sscanf(line, "VmPTE: %ld", &kb) == 1) total += kb;
    printf("kb=%ld ", total);
}

static void milliseconds(int count) { work(30, count * 1e3); }

int main(int argc, char **argv) {
    const struct { const char *name; void (*run)(int); } all[] = {
        {"threads", threads}, {"forks", forks}, {"switches", switches}, {"memory", memory}, {"milliseconds", milliseconds},
    };
    for (size_t i = 0; argc == 3 && i < sizeof all / sizeof *all; i++) {
        if (strcmp(argv[1], all[i].name) != 0) continue;
        double start = us_on(CLOCK_MONOTONIC);
        all[i].run(atoi(argv[2]));
        printf("us=%.0f cpu_us=%.0f\n", us_on(CLOCK_MONOTONIC) - start, us_on(CLOCK_PROCESS_CPUTIME_ID));
        return 0;
    }
    return fputs("usage: events threads|forks|switches|memory|milliseconds COUNT\n", stderr), 2;
}
