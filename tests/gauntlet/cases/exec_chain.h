// A chain of execs. Each program blocks one signal and ignores another; the next
// must find exactly those two, with nothing pending and no interval timer running.
#pragma once
#include "gauntlet.h"

enum { HOPS = 24 };
static const int picks[] = {0, SIGUSR1, SIGPROF, SIGURG, SIGTRAP, SIGALRM};

static int blocked_at(int hop) { return picks[hop % COUNT(picks)]; }
static int ignored_at(int hop) { return picks[hop / 2 % COUNT(picks)]; }

static void check_inheritance(int hop) {
    sigset_t blocked, pending;
    MUST(sigprocmask(SIG_BLOCK, NULL, &blocked) == 0 && sigpending(&pending) == 0);
    for (int number = 1; number <= SIGRTMAX; number++) {
        if (!catchable(number)) continue;
        struct sigaction action;
        MUST(sigaction(number, NULL, &action) == 0);
        CHECK(action.sa_handler == (number == ignored_at(hop) ? SIG_IGN : SIG_DFL),
              "after exec %d, signal %d has another disposition", hop, number);
        CHECK(sigismember(&blocked, number) == (number == blocked_at(hop)),
              "after exec %d, the mask differs for signal %d", hop, number);
        CHECK(!sigismember(&pending, number), "after exec %d, signal %d is pending", hop, number);
    }
    for (int which = ITIMER_REAL; which <= ITIMER_PROF; which++) {
        struct itimerval timer;
        MUST(getitimer(which, &timer) == 0);
        CHECK(!timerisset(&timer.it_value), "after exec %d, interval timer %d is running", hop, which);
    }
}

static int exec_chain(char **argv, char *next, char **environment) {
    int hop = argv[1] ? atoi(argv[1]) : 0;
    burn(45);
    if (hop > 0) check_inheritance(hop);
    if (hop == HOPS) return pass();

    if (ignored_at(hop)) signal(ignored_at(hop), SIG_DFL);
    hop++;
    if (ignored_at(hop)) signal(ignored_at(hop), SIG_IGN);
    sigset_t mask;
    sigemptyset(&mask);
    if (blocked_at(hop)) sigaddset(&mask, blocked_at(hop));
    MUST(sigprocmask(SIG_SETMASK, &mask, NULL) == 0);
    burn(5);

    char number[16];
    snprintf(number, sizeof number, "%d", hop);
    execve(next, (char *[]){next, number, NULL}, environment);
    fail("exec %d: %m", hop);
}
