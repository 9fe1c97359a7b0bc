// Record-and-replay tools and sandboxes make rdtsc fault, and the vDSO's clocks with it.
#include "gauntlet.h"

static void *work(void *unused) {
    spin(120000000);
    return NULL;
}

int main(void) {
    burn(30);
    MUST(prctl(PR_SET_TSC, PR_TSC_SIGSEGV) == 0);
    work(NULL);
    join(start_thread(work, 0));
    pid_t pid = must_fork();
    if (pid == 0) work(NULL), _exit(0);
    expect_success(pid, "the child");
    return pass();
}
