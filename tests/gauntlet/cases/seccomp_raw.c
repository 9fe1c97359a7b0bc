// A service denies itself what it should never need, by a call that no wrapper sees.
#include "seccomp.h"

int main(void) {
    install_raw(filter(CALLS(PROFILING_CALLS, PRIVILEGED_CALLS), SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW), 0);
    burn(200);
    join(start_thread(burner, 200));
    return pass();
}
