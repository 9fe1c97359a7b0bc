// The mask also changes where no wrapper sees it: as a handler returns, and by raw system calls.
#include "signals.h"

static void block_everything(int number, siginfo_t *info, void *context) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    burn(2);
}

static void expect_delivery(const char *after) {
    burn(40);
    received = 0;
    raise(SIGURG);
    CHECK(received == 1 && !is_blocked(SIGURG), "SIGURG stayed blocked after %s", after);
}

int main(void) {
    sigset_t all, nothing;
    sigfillset(&all);
    sigemptyset(&nothing);
    on_signal(SIGURG, count_signal, 0);
    on_signal(SIGUSR1, block_everything, 0);
    for (int round = 0; round < 4; round++) {
        raise(SIGUSR1);
        expect_delivery("a handler returned");

        MUST(sigprocmask(SIG_BLOCK, &all, NULL) == 0);
        MUST(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &nothing, NULL, 8) == 0);
        expect_delivery("a raw unblock");

        MUST(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, NULL, 8) == 0);
        CHECK(is_blocked(SIGURG), "a raw block does not show");
        MUST(sigprocmask(SIG_SETMASK, &nothing, NULL) == 0);
        expect_delivery("a raw block was undone");
    }
    return pass();
}
