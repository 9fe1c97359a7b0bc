// A failed exec leaves everything as it was, and one from a second thread replaces the process.
#include "signals.h"

static void *replace(void *self) {
    burn(50);
    execl(self, self, "replaced", NULL);
    fail("exec: %m");
}

int main(int argc, char **argv) {
    if (argc > 1) {
        CHECK(is_pending(SIGURG), "a pending SIGURG did not outlive exec");
        return pass();
    }
    for (int round = 0; round < 8; round++) {
        signal(SIGURG, round & 1 ? SIG_IGN : count_plainly);
        mask(round & 2 ? SIG_BLOCK : SIG_UNBLOCK, SIGURG);
        CHECK(execl("./missing", "missing", NULL) < 0 && errno == ENOENT, "exec failed with %m");
        CHECK(execve(round & 4 ? "/" : "", argv, NULL) < 0, "a folder was run");
        CHECK(lowest_free_fd() == 3, "a failed exec left a descriptor open");
        burn(60);
        CHECK(is_blocked(SIGURG) == !!(round & 2) && !received, "a failed exec disturbed SIGURG");
        CHECK(action_of(SIGURG).sa_handler == (round & 1 ? SIG_IGN : count_plainly), "the action changed");
    }
    signal(SIGURG, count_plainly);
    kill(getpid(), SIGURG);
    join(start_thread(replace, (long)argv[0]));
    fail("the first thread outlived exec");
}
