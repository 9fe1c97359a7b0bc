// Crash handlers ask what a fault does now, take one, and let the next be fatal.
#include "signals.h"

static char *guarded;

static void count_once(int number, siginfo_t *info, void *context) {
    CHECK(info->si_addr == guarded && info->si_code == SEGV_ACCERR, "the fault is told wrongly");
    CHECK(received++ == 0, "a handler with SA_RESETHAND ran twice");
}

static int overflow(volatile char *outer) {
    volatile char frame[1024];
    frame[0] = *outer;
    return *outer == 1 ? 0 : overflow(frame) + frame[0];
}

static void die(int way) {
    burn(30);
    if (way == 0) *guarded = 1;
    if (way == 1) on_signal(SIGSEGV, count_once, SA_RESETHAND), *guarded = 1;
    if (way == 2) kill(getpid(), SIGSEGV);
    if (way == 3) signal(SIGSEGV, count_plainly), signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);
    if (way == 4) mask(SIG_BLOCK, SIGSEGV), burn(20), *guarded = 1;
    if (way == 5) overflow(&(char){0});
    _exit(0);
}

int main(void) {
    MUST(mprotect(guarded = map(PAGE, MAP_PRIVATE), PAGE, PROT_NONE) == 0);
    const int numbers[] = {SIGSEGV, SIGBUS};
    for (int i = 0; i < COUNT(numbers); i++) {
        struct sigaction action = action_of(numbers[i]);
        CHECK(action.sa_handler == SIG_DFL && !action.sa_flags, "signal %d has an action", numbers[i]);
        CHECK(signal(numbers[i], count_plainly) == SIG_DFL, "signal %d had a handler", numbers[i]);
        mask(SIG_BLOCK, numbers[i]);
        MUST(kill(getpid(), numbers[i]) == 0);
        burn(100);
        CHECK(!received && is_pending(numbers[i]), "signal %d did not wait", numbers[i]);
        mask(SIG_UNBLOCK, numbers[i]);
        CHECK(received-- == 1 && signal(numbers[i], SIG_DFL) == count_plainly, "signal %d was lost", numbers[i]);
    }
    for (int way = 0; way < 6; way++) {
        pid_t pid = must_fork();
        if (pid == 0) die(way);
        int status = reap(pid);
        CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV, "way %d ended with %#x", way, status);
    }
    burn(300);
    return pass();
}
