// _Fork runs no pthread_atfork hooks, and may be called in a signal handler.
#include "gauntlet.h"

static volatile pid_t child;

static void fork_here(int number, siginfo_t *info, void *context) { child = _Fork(); }

int main(int argc, char **argv) {
    if (argc > 1) return burn(60), 0;
    on_signal(SIGUSR1, fork_here, 0);
    for (int round = 0; round < 4; round++) {
        if (round % 2) raise(SIGUSR1);
        else child = _Fork();
        burn(50);
        if (child == 0 && round < 2) _exit(0);
        if (child == 0) MUST(execl(argv[0], argv[0], "again", NULL) == 0);
        expect_success(child, "the child");
    }
    return pass();
}
