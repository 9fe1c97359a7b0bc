// A program may start with very little stack, and one that overruns it dies of SIGSEGV.
#include "confine.h"

static __attribute__((noinline)) void descend(long levels) {
    volatile char frame[512] = "";
    if (levels > 0) descend(levels - 1);
    else burn(300);
    frame[1] = frame[0];
}

int main(int argc, char **argv) {
    if (argc > 1) return descend(atol(argv[1])), 0;
    clearenv();
    limit(RLIMIT_STACK, 48 << 10);
    run_silently((char *[]){argv[0], "50", NULL});
    pid_t pid = must_fork();
    if (pid == 0) MUST(execl(argv[0], argv[0], "100000", NULL) == 0);
    int status = reap(pid);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV, "an overrun gave status %#x", status);
    return pass();
}
