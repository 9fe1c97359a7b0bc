// Every way to set an action, old and new, does to SIGURG what it does to any signal.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include "signals.h"

static volatile sig_atomic_t masked_itself, masked_other;

static void observe(int number) {
    received++;
    masked_itself = is_blocked(number);
    masked_other = is_blocked(SIGUSR2);
}

// Everything that can be seen of one signal after one way of setting it up.
static long outcome(int way, int number) {
    struct sigaction action = {.sa_handler = observe, .sa_mask = set_of(SIGUSR2)};
    const int flags[] = {0, SA_RESETHAND, SA_NODEFER, SA_RESTART | SA_ONSTACK};
    received = masked_itself = masked_other = 0;
    if (way < COUNT(flags)) action.sa_flags = flags[way], sigaction(number, &action, NULL);
    if (way == 4) signal(number, observe);
    if (way == 5) sysv_signal(number, observe);
    if (way == 6) sigset(number, observe);
    if (way == 7) signal(number, observe), siginterrupt(number, 1);
    if (way == 8) sigignore(number);
    if (way == 9) sigset(number, observe), sighold(number);
    burn(20);
    action = action_of(number);
    raise(number);
    long seen = (unsigned)action.sa_flags;
    const int facts[] = {action.sa_handler == observe, sigismember(&action.sa_mask, number),
                         sigismember(&action.sa_mask, SIGUSR2), received, masked_itself, masked_other,
                         is_pending(number), is_blocked(number), action_of(number).sa_handler == SIG_DFL};
    for (int i = 0; i < COUNT(facts); i++) seen = seen << 2 | facts[i];
    sigrelse(number);
    seen = seen << 2 | received;
    burn(20);
    return seen << 1 | (signal(number, SIG_DFL) == observe);
}

int main(void) {
    for (int way = 0; way < 10; way++) {
        long usual = outcome(way, SIGWINCH), urgent = outcome(way, SIGURG);
        CHECK(usual == urgent, "way %d gives %#lx for SIGWINCH and %#lx for SIGURG", way, usual, urgent);
    }
    return pass();
}
