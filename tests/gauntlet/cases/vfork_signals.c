// Python and dash reset handlers and the mask between vfork and exec. The parent keeps its own.
#include "signals.h"

static __attribute__((noinline)) void launch(char *program) {
    pid_t pid = vfork();
    if (pid == 0) {
        signal(SIGURG, SIG_IGN);
        mask(SIG_BLOCK, SIGURG);
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
        execl(program, program, "child", NULL);
        _exit(0);
    }
    expect_success(pid, "the child");
}

int main(int argc, char **argv) {
    if (argc > 1) {
        burn(40);
        CHECK(is_blocked(SIGURG) && action_of(SIGURG).sa_handler == SIG_IGN, "the child's settings were lost");
        return 0;
    }
    on_signal(SIGURG, count_signal, 0);
    for (int round = 1; round <= 8; round++) {
        launch(round % 2 ? argv[0] : "./missing");
        burn(50);
        raise(SIGURG);
        CHECK(received == round && !is_blocked(SIGURG), "the child's settings became its parent's");
    }
    return pass();
}
