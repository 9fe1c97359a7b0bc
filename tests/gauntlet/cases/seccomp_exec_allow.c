// A judge of contest entries allows what the loader needs, and then runs the entry.
#include "seccomp.h"

int main(int argc, char **argv) {
    burn(100);
    if (argc > 1) return pass();
    install(ALLOW_ONLY(BASIC_CALLS, SYS_execve, SYS_brk, SYS_mmap, SYS_munmap, SYS_mprotect,
                       SYS_access, SYS_openat, SYS_newfstatat, SYS_fstat, SYS_read, SYS_pread64,
                       SYS_close, SYS_arch_prctl, SYS_set_tid_address, SYS_set_robust_list,
                       SYS_rseq, SYS_prlimit64, SYS_getrandom));
    execl(argv[0], argv[0], "entry", NULL);
    fail("exec: %m");
}
