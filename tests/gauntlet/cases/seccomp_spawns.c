// A confined server goes on making threads and children, with only the calls that libc needs.
#include "seccomp.h"

int main(void) {
    install(ALLOW_ONLY(BASIC_CALLS, JOIN_CALLS, SYS_rt_sigreturn, SYS_rt_sigaction, SYS_mmap,
                       SYS_mprotect, SYS_brk, SYS_getrandom, SYS_clone, SYS_clone3, SYS_rseq,
                       SYS_set_robust_list, SYS_wait4));
    join(start_thread(burner, 60));
    pid_t pid = must_fork();
    if (pid == 0) {
        join(start_thread(burner, 60));
        burn(60);
        exit(0);
    }
    expect_success(pid, "the child");
    burn(60);
    return pass();
}
