// Crash reporters and sandboxes clone tasks that share their memory, thread-local storage included.
#include "signals.h"

static volatile int finished;

static int task(void *unused) {
    mask(SIG_BLOCK, SIGURG);
    burn(60);
    finished++;
    return 7;
}

int main(void) {
    enum { SIZE = 1 << 16 };
    const int flags[] = {CLONE_VM, CLONE_VM | CLONE_VFORK, CLONE_VM | CLONE_SIGHAND | CLONE_FILES, 0};
    for (int i = 0; i < COUNT(flags); i++) {
        pid_t pid = clone(task, (char *)map(SIZE, MAP_PRIVATE) + SIZE, flags[i] | SIGCHLD, NULL);
        MUST(pid > 0);
        burn(60);
        expect_exit(reap(pid), 7, "a cloned task");
        CHECK(!is_blocked(SIGURG), "the task's mask became its parent's");
    }
    CHECK(finished == 3, "%d tasks shared our memory, not 3", finished);
    return pass();
}
