// Shells, make and supervisors wait for any child until none is left, and act on how
// each one ended. Whoever starts the profiler needs that same status from it.
// status: 42 exit
// status: -15 terminate
#include "gauntlet.h"

// How each child ends: an exit code, or minus a signal number.
static const int endings[] = {0, 3, 255, -SIGTERM, -SIGKILL, -SIGSEGV, -SIGABRT,
                              -SIGPIPE, -SIGTRAP, -SIGALRM, -SIGPROF};

static _Noreturn void end(int how) {
    burn(100);
    if (how >= 0) exit(how);
    raise(-how);
    exit(99);
}

int main(int argc, char **argv) {
    if (argc > 1) end(strcmp(argv[1], "exit") == 0 ? 42 : -SIGTERM);
    burn(100);
    CHECK(waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD, "there is a child already");

    pid_t children[COUNT(endings)];
    for (int i = 0; i < COUNT(endings); i++)
        if ((children[i] = must_fork()) == 0) end(endings[i]);

    int status, reaped = 0;
    for (pid_t pid; (pid = RETRY(waitpid(-1, &status, __WALL))) > 0; reaped++) {
        int i = 0;
        while (i < COUNT(endings) && children[i] != pid) i++;
        CHECK(i < COUNT(endings), "wait returned a process the program never started");
        int how = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
        CHECK(how == endings[i], "a child ended with %d, not %d (negative: a signal)", how, endings[i]);
    }
    CHECK(reaped == COUNT(endings), "wait returned %d of %d children", reaped, COUNT(endings));
    return pass();
}
