// Sandboxes fork by system call, and their children go on using libc.
#include "signals.h"

int main(int argc, char **argv) {
    if (argc > 1) return burn(50), !is_blocked(SIGURG);
    for (int round = 0; round < 3; round++) {
        pid_t pid = round ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : syscall(SYS_fork);
        burn(50);
        if (pid == 0) {
            mask(SIG_BLOCK, SIGURG);
            if (round == 1) join(start_thread(burner, 50));
            if (round == 2) MUST(execl(argv[0], argv[0], "again", NULL) == 0);
            exit(0);
        }
        expect_exit(reap(pid), 0, "the child");
    }
    return pass();
}
