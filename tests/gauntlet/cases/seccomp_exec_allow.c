// A judge of contest entries allows what the loader needs, and then runs the entry: at once, or after
// more work of its own.
#include "seccomp.h"

static void judge(char *program, char *entry, double delay_ms) {
    burn(100);
    install(ALLOW_ONLY(BASIC_CALLS, SYS_execve, SYS_brk, SYS_mmap, SYS_munmap, SYS_mprotect,
                       SYS_access, SYS_openat, SYS_newfstatat, SYS_fstat, SYS_read, SYS_pread64,
                       SYS_close, SYS_arch_prctl, SYS_set_tid_address, SYS_set_robust_list,
                       SYS_rseq, SYS_prlimit64, SYS_getrandom));
    burn(delay_ms);
    execl(program, program, entry, NULL);
    fail("exec: %m");
}

int main(int argc, char **argv) {
    if (argc > 1) {
        burn(100);
        return strcmp(argv[1], "last") == 0 ? pass() : 0;
    }
    pid_t pid = must_fork();
    if (pid == 0) judge(argv[0], "first", 0);
    expect_success(pid, "the first entry");
    judge(argv[0], "last", 50);
}
