// posix_spawn sets the child's mask, actions and folder as asked, and reports a missing program.
#include "signals.h"
#include <spawn.h>

int main(int argc, char **argv) {
    if (argc > 1) {
        burn(100);
        return 10 + is_blocked(SIGURG) + 2 * (action_of(SIGURG).sa_handler == SIG_IGN);
    }
    sigset_t nothing, urgent = set_of(SIGURG);
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    pid_t pid;
    sigemptyset(&nothing);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &nothing);
    posix_spawnattr_setsigdefault(&attributes, &urgent);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, companion(argv[0], ""));
    signal(SIGURG, SIG_IGN);
    mask(SIG_BLOCK, SIGURG);

    const int flags[] = {POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF, POSIX_SPAWN_SETSIGDEF,
                         POSIX_SPAWN_SETSIGMASK, 0};
    char *command[] = {"./spawn_attributes", "child", NULL};
    for (int i = 0; i < COUNT(flags); i++) {
        posix_spawnattr_setflags(&attributes, flags[i]);
        MUST(posix_spawn(&pid, command[0], &actions, &attributes, command, environ) == 0);
        expect_exit(reap(pid), 10 + i, "the child");
        CHECK(posix_spawn(&pid, "./missing", NULL, NULL, command, environ) == ENOENT, "no ENOENT");
        burn(30);
    }
    return pass();
}
