// A program with one thread has no need to allow the calls that end one. But after `dlmopen` a
// profiler may have a thread of its own there, which a filter for all threads reaches too.
#include "seccomp.h"
#include <dlfcn.h>

int main(void) {
    MUST(dlmopen(LM_ID_NEWLM, "libm.so.6", RTLD_NOW) != NULL);
    burn(50);
    struct sock_fprog *program =
        ALLOW_ONLY(BASIC_CALLS, SYS_futex, SYS_rt_sigprocmask, SYS_rt_sigreturn);
    MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, program) == 0);
    burn(400);
    return pass();
}
