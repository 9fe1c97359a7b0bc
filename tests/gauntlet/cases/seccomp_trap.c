// Firefox answers forbidden calls in a SIGSYS handler, and reports those that it did not expect.
#include "seccomp.h"

static volatile sig_atomic_t trapped;

static void answer(int number, siginfo_t *info, void *context) {
    CHECK(info->si_syscall == SYS_getppid, "system call %d was trapped", info->si_syscall);
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = 4242;
    trapped++;
}

int main(void) {
    on_signal(SIGSYS, answer, 0);
    install(filter(CALLS(SYS_getppid, PROFILING_CALLS), SECCOMP_RET_TRAP, SECCOMP_RET_ALLOW));
    for (int round = 1; round <= 200; round++) {
        burn(1);
        CHECK(syscall(SYS_getppid) == 4242 && trapped == round, "the handler's answer was lost");
    }
    join(start_thread(burner, 200));
    return pass();
}
