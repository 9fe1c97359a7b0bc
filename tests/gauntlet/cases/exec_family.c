// Every way to start a program passes on exactly the arguments and variables that it was given.
#include "signals.h"
#include <spawn.h>

#define LIST "1", "2", "3", "4", "5", "6", "7", "8", "9"

static void start(int way, char *self) {
    char *arguments[] = {"name", LIST, NULL}, *variables[] = {"WORD=given", NULL};
    char *base = strrchr(self, '/') + 1, *folder = companion(self, "");
    pid_t pid = 0;
    clearenv();
    setenv("PATH", folder, 1);
    setenv("WORD", way < 4 ? "given" : "inherited", 1);
    mask(SIG_BLOCK, SIGURG);
    switch (way) {
    case 0: execl(self, "name", LIST, NULL); break;
    case 1: execlp(base, "name", LIST, NULL); break;
    case 2: execv(self, arguments); break;
    case 3: execvp(base, arguments); break;
    case 4: execle(self, "name", LIST, NULL, variables); break;
    case 5: execvpe(base, arguments, variables); break;
    case 6: fexecve(open(self, O_RDONLY | O_CLOEXEC), arguments, variables); break;
    case 7: execveat(open(folder, O_PATH), base, arguments, variables, 0); break;
    case 8: execveat(open(self, O_PATH), "", arguments, variables, AT_EMPTY_PATH); break;
    case 9: syscall(SYS_execve, self, arguments, variables); break;
    case 10: errno = posix_spawn(&pid, self, NULL, NULL, arguments, variables); break;
    default: errno = posix_spawnp(&pid, base, NULL, NULL, arguments, variables); break;
    }
    CHECK(pid, "way %d failed: %m", way);
    expect_success(pid, "the spawned program");
    exit(0);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        const char *word = getenv("WORD");
        CHECK(argc == 10 && !strcmp(argv[0], "name"), "%d arguments arrived", argc);
        for (int i = 1; i < argc; i++) CHECK(atoi(argv[i]) == i, "argument %d is %s", i, argv[i]);
        CHECK(word && !strcmp(word, "given"), "the environment is not the one given");
        CHECK(is_blocked(SIGURG) && !is_pending(SIGURG), "SIGURG did not arrive blocked and idle");
        burn(70);
        return 0;
    }
    for (int way = 0; way < 12; way++) {
        pid_t pid = must_fork();
        if (pid == 0) start(way, argv[0]);
        expect_success(pid, "the child");
    }
    return pass();
}
