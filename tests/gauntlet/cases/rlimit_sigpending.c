// Timers and queued signals draw on one budget, which a program may nearly use up.
#include "confine.h"
#include "crowd.h"

int main(void) {
    if (!become_new_user()) return skip("needs root");
    limit(RLIMIT_SIGPENDING, 64);
    sigset_t queued;
    sigemptyset(&queued);
    sigaddset(&queued, SIGRTMIN);
    MUST(sigprocmask(SIG_BLOCK, &queued, NULL) == 0 && start_crowd(40, 5) == 40);
    for (int count = 0; count < 52; count++)
        CHECK(sigqueue(getpid(), SIGRTMIN, (union sigval){0}) == 0, "only %d of 64 signals fit", count);
    burn(100);
    return pass();
}
