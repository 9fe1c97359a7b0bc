// A sandbox with no handlers has no reason to allow returning from one.
#include "seccomp.h"

int main(void) {
    burn(50);
    MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, ALLOW_ONLY(BASIC_CALLS)) == 0);
    burn(200);
    return pass();
}
