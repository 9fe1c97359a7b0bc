// OpenSSH allows itself a few system calls and is killed by any other.
#include "seccomp.h"

int main(void) {
    install(ALLOW_ONLY(BASIC_CALLS, SYS_rt_sigreturn));
    burn(400);
    return pass();
}
