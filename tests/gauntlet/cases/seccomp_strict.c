// Strict mode allows read, write, exit and sigreturn, and also turns off the time stamp counter.
#include "seccomp.h"

int main(void) {
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0) return skip("a filter is already installed");
    spin(200000000);
    return syscall(SYS_exit, pass());
}
