// The first thread may leave early. The process ends, with its exit handlers, when the last does.
#include "gauntlet.h"

static void finish(void) {
    burn(30);
    pass();
}

static void *outlive(void *first) {
    join((pthread_t)first);
    burn(700);
    join(start_thread(burner, 150));
    pid_t pid = must_fork();
    if (pid == 0) burn(150), _exit(0);
    expect_success(pid, "the child");
    return NULL;
}

int main(void) {
    atexit(finish);
    start_thread(outlive, pthread_self());
    burn(50);
    pthread_exit(NULL);
}
