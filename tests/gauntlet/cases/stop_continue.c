// A shell stops and continues a job, and is told of each change once.
#include "gauntlet.h"

int main(void) {
    pid_t pid = must_fork();
    if (pid == 0) {
        pthread_t busy = start_thread(burner, 200);
        for (int round = 0; round < 20; round++) burn(10), raise(SIGSTOP);
        join(busy);
        exit(0);
    }
    for (int round = 0, status; round < 20; round++) {
        MUST(waitpid(pid, &status, WUNTRACED) == pid);
        CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP, "status %#x is not a stop", status);
        MUST(kill(pid, SIGCONT) == 0);
    }
    expect_success(pid, "the job");
    CHECK(waitpid(-1, NULL, __WALL | WNOHANG) < 0, "there is a child that we did not make");
    return pass();
}
