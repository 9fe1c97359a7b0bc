// Counting signals, and changing and reading the mask one signal at a time.
#pragma once
#include "gauntlet.h"

static volatile sig_atomic_t received __attribute__((unused));

COMMON void count_plainly(int number) { received++; }
COMMON void count_signal(int number, siginfo_t *info, void *context) { received++; }

COMMON sigset_t set_of(int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    return set;
}

COMMON void mask(int how, int number) {
    sigset_t set = set_of(number);
    MUST(pthread_sigmask(how, &set, NULL) == 0);
}

COMMON int is_blocked(int number) {
    sigset_t set;
    MUST(pthread_sigmask(SIG_BLOCK, NULL, &set) == 0);
    return sigismember(&set, number);
}

COMMON int is_pending(int number) {
    sigset_t set;
    MUST(sigpending(&set) == 0);
    return sigismember(&set, number);
}

COMMON struct sigaction action_of(int number) {
    struct sigaction action;
    MUST(sigaction(number, NULL, &action) == 0);
    return action;
}
