// Go and rustix make system calls without libc, so no wrapper sees their filters go in.
#include "seccomp.h"

int main(void) {
    long result;
    struct sock_fprog *program =
        filter(CALLS(PROFILING_CALLS), SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(SYS_seccomp), "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(program)
                     : "rcx", "r11", "memory");
    MUST(result == 0);
    burn(200);
    join(start_thread(burner, 200));
    return pass();
}
