// Goes straight from work into waits for a child that shares its memory, and then works again.
#include "burn.h"
#include <sched.h>
#include <signal.h>

static int linger(void *unused) {
    usleep(15000);
    _exit(0);
}

static FRAME void wait_for_child(int by_vfork) {
    static char stack[1 << 16] __attribute__((aligned(16)));
    pid_t pid = by_vfork ? vfork() : clone(linger, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL);
    if (pid == 0) linger(NULL);
    reap(pid);
}

static FRAME void afterwards(void) { burn(600); }

int main(int argc, char **argv) {
    for (int round = 0; round < 30; round++) burn(10), wait_for_child(strcmp(argv[1], "vfork") == 0);
    afterwards();
    return 0;
}
