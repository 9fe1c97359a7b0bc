// A blocked SIGURG waits like any other signal: for sigwait, a signalfd, or to be unblocked.
#include "signals.h"
#include <sys/signalfd.h>

static void *inherits_block(void *unused) {
    burn(10);
    CHECK(is_blocked(SIGURG), "a new thread does not have SIGURG blocked");
    return NULL;
}

int main(void) {
    sigset_t urgent = set_of(SIGURG);
    int fd = signalfd(-1, &urgent, SFD_NONBLOCK);
    on_signal(SIGURG, count_signal, 0);
    for (int round = 1; round <= 4; round++) {
        siginfo_t info;
        struct signalfd_siginfo record;
        mask(SIG_BLOCK, SIGURG);
        join(start_thread(inherits_block, 0));
        burn(20);
        CHECK(is_blocked(SIGURG) && !is_pending(SIGURG), "SIGURG is unblocked, or pending unsent");

        MUST(sigqueue(getpid(), SIGURG, (union sigval){round}) == 0);
        burn(1);
        CHECK(is_pending(SIGURG), "SIGURG is not pending");
        CHECK(sigtimedwait(&urgent, &info, &(struct timespec){0}) == SIGURG && info.si_int == round,
              "sigtimedwait did not get the queued SIGURG");
        MUST(raise(SIGURG) == 0);
        CHECK(read(fd, &record, sizeof record) > 0 && record.ssi_pid == (unsigned)getpid(),
              "the signalfd did not get the raised SIGURG");
        CHECK(!is_pending(SIGURG), "SIGURG is still pending");

        MUST(raise(SIGURG) == 0);
        CHECK(received == round - 1, "the handler ran while SIGURG was blocked");
        mask(SIG_UNBLOCK, SIGURG);
        CHECK(received == round, "after %d rounds the handler has run %d times", round, received);
        burn(250);
    }
    return pass();
}
