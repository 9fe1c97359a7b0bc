// Crash reporters and loggers allocate in signal handlers. That is safe while the interrupted code is
// outside the allocator, on whichever stack the handler runs.
// cflags: -Wl,--no-as-needed -lm
#include "gauntlet.h"
#include <fenv.h>

static volatile int calls;

static void allocate(int number, siginfo_t *info, void *context) {
    int before = errno;
    size_t size = 1 + calls++ % 7 * 20000;
    errno = EDOM;
    char *block = malloc(size);
    MUST(block);
    CHECK(errno == EDOM, "malloc changed errno to %d", errno);
    memset(block, number, size);
    MUST(block = realloc(block, 2 * size));
    CHECK(all_bytes_are(block, number, size), "a block lost its contents");
    free(block);
    errno = before;
}

int main(void) {
    // The allocator's own work fits, with little to spare.
    size_t size = sysconf(_SC_MINSIGSTKSZ) + 4096;
    char *stack = map(size + PAGE, MAP_PRIVATE);
    MUST(mprotect(stack, PAGE, PROT_NONE) == 0);
    allocate(1, NULL, NULL);
    MUST(sigaltstack(&(stack_t){.ss_sp = stack + PAGE, .ss_size = size}, NULL) == 0);
    on_signal(SIGALRM, allocate, SA_RESTART);
    on_signal(SIGUSR1, allocate, SA_ONSTACK);
    sigset_t alarms, mask;
    sigemptyset(&alarms);
    sigaddset(&alarms, SIGALRM);
    MUST(setitimer(ITIMER_REAL, &(struct itimerval){{0, 700}, {0, 700}}, NULL) == 0);
    FOR_CPU_MS(400) {
        spin(300000);
        MUST(sigprocmask(SIG_BLOCK, &alarms, NULL) == 0);
        raise(SIGUSR1);
        feclearexcept(FE_ALL_EXCEPT);
        allocate(2, NULL, NULL);
        CHECK(!fetestexcept(FE_ALL_EXCEPT), "malloc raised a floating-point flag");
        MUST(sigprocmask(SIG_UNBLOCK, &alarms, &mask) == 0);
        CHECK(sigismember(&mask, SIGALRM) && !sigismember(&mask, SIGUSR1), "malloc changed the mask");
    }
    return pass();
}
