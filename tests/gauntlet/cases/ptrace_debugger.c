// A debugger starts a program, stops it at a trap and steps it. Like gdb, it passes SIGURG on.
// Before that program starts it expects no signal, nor does a parent that is no debugger.
#include "gauntlet.h"
#include <sys/ptrace.h>
#include <sys/user.h>

static int resume(pid_t pid, int request) {
    for (long number = 0;; number = SIGURG) {
        MUST(ptrace(request, pid, NULL, number) == 0);
        int status = reap(pid);
        if (!WIFSTOPPED(status) || WSTOPSIG(status) != SIGURG) return status;
    }
}

static long counter_at_trap(pid_t pid, int status) {
    struct user_regs_struct registers;
    CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP, "status %#x is not a trap", status);
    MUST(ptrace(PTRACE_GETREGS, pid, NULL, &registers) == 0);
    return registers.rbx;
}

int main(int argc, char **argv) {
    if (argc > 1) {
        burn(200);
        __asm__ volatile("xor %%ebx, %%ebx; int3; .rept 2000; inc %%rbx; .endr" ::: "rbx", "cc");
        burn(200);
        return 5;
    }
    pid_t pid = must_fork();
    if (pid == 0) {
        MUST(syscall(SYS_ptrace, PTRACE_TRACEME, 0, NULL, NULL) == 0);
        CHECK(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == -1 && errno == EPERM, "traced twice");
        burn(50);
        _exit(0);
    }
    int status = reap(pid);
    CHECK(status == 0, "a child that only keeps debuggers away has status %#x", status);

    if ((pid = must_fork()) == 0) {
        MUST(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0);
        burn(50);
        MUST(execl(argv[0], argv[0], "debugged", NULL) == 0);
    }
    status = reap(pid);
    CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP, "the first stop, %#x, is not exec's", status);
    CHECK(counter_at_trap(pid, resume(pid, PTRACE_CONT)) == 0, "the program stopped elsewhere");
    for (long step = 1; step <= 2000; step++) {
        // gdb holds back a signal that arrives during a step, rather than step into its handler.
        do MUST(ptrace(PTRACE_SINGLESTEP, pid, NULL, NULL) == 0);
        while (status = reap(pid), WIFSTOPPED(status) && WSTOPSIG(status) == SIGURG);
        CHECK(counter_at_trap(pid, status) == step, "step %ld went elsewhere", step);
    }
    expect_exit(resume(pid, PTRACE_CONT), 5, "the debugged program");
    return pass();
}
