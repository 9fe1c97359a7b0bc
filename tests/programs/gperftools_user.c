// Uses gperftools' interface as its argument says. It runs against either library.
#include "burn.h"
#include <gperftools/profiler.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <x86intrin.h>

static FRAME void wanted(void) { burn(400); }
static FRAME void unwanted(void) { burn(200); }

// The processor's alignment check is on for a moment in every JVM, and stays on in a handler.
static void flip_switch(long checks_alignment) {
    long result = SYS_kill, pid = getpid(), flags = __readeflags();
    __writeeflags(flags | checks_alignment << 18);
    __asm__ volatile("syscall" : "+a"(result) : "D"(pid), "S"((long)SIGUSR2) : "rcx", "r11", "memory");
    __writeeflags(flags);
}

static void show(const char *when) {
    struct ProfilerState state;
    memset(&state, 0x55, sizeof state);
    ProfilerGetCurrentState(&state);
    printf("%s: enabled %d and %d, name '%s', started %s, samples %s\n", when, state.enabled,
           ProfilingIsEnabledForAllThreads(), state.profile_name,
           !state.start_time ? "never" : labs(time(NULL) - state.start_time) < 60 ? "now" : "wrongly",
           state.samples_gathered < 3 ? "none" : state.samples_gathered < 80 ? "some" : "too many");
}

static void show_trace(const char *from, int most, int skip, const void *context) {
    void *frames[64];
    int depth = ProfilerGetStackTrace(frames, most, skip, context);
    printf("%s: %d frames:", from, depth);
    for (int i = 0; i < depth && i < 4; i++) printf(" %lx", (unsigned long)frames[i] & 0xfff);
    puts("");
}

static void in_handler(int number, siginfo_t *info, void *context) {
    for (int skip = 0; skip < 3 && number == info->si_signo; skip++) show_trace("handler", 64, skip, context);
}
static FRAME void traces(void) {
    for (int skip = 0; skip < 2; skip++) show_trace("caller", 64, skip, NULL);
    show_trace("limited", 1, 0, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = in_handler, .sa_flags = SA_SIGINFO}, NULL);
    raise(SIGUSR1);
}

static int is_set(void *flag) { return *(volatile int *)flag; }

static void every_function(void) {
    int flag = 0;
    show("at first");
    ProfilerStop(), ProfilerFlush(), ProfilerEnable(), ProfilerRegisterThread();
    printf("no folder: %d, a folder: %d\n", ProfilerStart("missing/file"), ProfilerStart("."));
    show("after refusals");
    printf("start: %d\n", ProfilerStart("one"));
    printf("again: %d\n", ProfilerStart("two"));
    show("started");
    wanted(), ProfilerDisable(), ProfilerFlush();
    show("after work");
    ProfilerStop();
    show("stopped");
    printf("no options: %d\n", ProfilerStartWithOptions("two", NULL));
    ProfilerStop();
    printf("filter: %d\n", ProfilerStartWithOptions("filtered", &(struct ProfilerOptions){is_set, &flag}));
    unwanted();
    show("all refused");
    flag = 1, wanted();
    show("some let through");
    ProfilerStop();
    traces();
}

static void *forever(void *unused) {
    for (;;) spin(1000);
    return unused;
}

static long resident_kib(void) {
    long pages;
    FILE *statm = fopen("/proc/self/statm", "r");
    MUST(fscanf(statm, "%*d %ld", &pages) == 1), fclose(statm);
    return pages * 4;
}

// Prints its memory after a fifth of the pairs and after all, and waits at each for `go`.
static void pairs(int count) {
    pthread_t thread;
    for (int i = 0; i < 16; i++) pthread_create(&thread, NULL, forever, NULL);
    for (int i = 1; i <= count; i++) {
        MUST(ProfilerStart("pair"));
        ProfilerStop();
        MUST(unlink("pair") == 0);
        if (i != count / 5 && i != count) continue;
        dprintf(1, "%s %d %ld\n", i == count ? "late" : "early", getpid(), resident_kib());
        while (unlink("go") != 0) usleep(5000);
    }
}

static void heavy_forks(void) {
    size_t bytes = 400 << 20;
    char *volatile heap = memset(malloc(bytes), 1, bytes);
    for (int i = 0; i < 50; i++) {
        pid_t child = fork();
        if (child == 0) burn(20), _exit(heap[i] - 1);
        reap(child);
    }
}

int main(int argc, char **argv) {
    const char *use = argv[1];
    if (!strcmp(use, "every")) every_function();
    if (!strcmp(use, "pairs")) pairs(atoi(argv[argc - 1]));
    if (!strcmp(use, "forks")) heavy_forks();
    if (!strcmp(use, "part")) unwanted(), MUST(ProfilerStart("part")), wanted(), ProfilerStop(), unwanted();
    if (!strcmp(use, "switch"))
        for (int i = 0; i < 2; i++) unwanted(), flip_switch(i), wanted(), flip_switch(i);
    if (!strcmp(use, "child")) {
        MUST(ProfilerStart("parent"));
        unwanted();
        pid_t child = fork();
        if (child == 0) wanted(), exit(0);
        reap(child), dprintf(1, "%d", child);
    }
    return 0;
}
