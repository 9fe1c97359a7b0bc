// A container's first process has id 1, and its children the numbers that follow.
#include "confine.h"

static int init(char *self) {
    CHECK(getpid() == 1 && getppid() == 0, "the first process has id %d", getpid());
    burn(150);
    join(start_thread(burner, 150));
    run_self(self, "worker");
    return 0;
}

int main(int argc, char **argv) {
    if (argc > 1) return burn(150), 0;
    if (!enter_namespaces(CLONE_NEWPID)) return skip("namespaces are not allowed here");
    // A brief task made here would fail, or become process 1 and take the namespace with it.
    burn(100);
    pid_t pid = must_fork();
    if (pid == 0) exit(init(argv[0]));
    expect_success(pid, "process 1");
    return pass();
}
