// Scripts run by their #! line, which may name a static program. Without one, execvp uses the
// shell and execv fails. A search of PATH passes over what cannot be run.
// companion: static -static
#include "confine.h"

static int status_of(int (*exec)(const char *, char *const *), char *name) {
    pid_t pid = must_fork();
    if (pid == 0) exec(name, (char *[]){name, "41", NULL}), _exit(errno);
    return reap(pid);
}

int main(int argc, char **argv) {
    if (argc > 1) return 43;
    char line[PATH_MAX];
    snprintf(line, sizeof line, "#! %s\n", companion(argv[0], "static"));
    MUST(write_text("by_static", line) && write_text("marked", "#!/bin/sh -e\nexit $(($1 + 1))\n"));
    MUST(write_text("bare", "exit $(($1 + 1))\n") && write_text("nested", "#!./by_static\n"));
    MUST(write_text("orphan", "#!/missing\n") && write_text("circular", "#!./circular\n"));
    MUST(mkdir("first", 0755) == 0 && mkdir("first/bare", 0755) == 0 && mkfifo("first/nested", 0755) == 0);
    MUST(write_text("first/marked", "exit 1\n") && chmod("first/marked", 0644) == 0);
    MUST(write_text("first/denied", "exit 1\n") && chmod("first/denied", 0644) == 0);
    setenv("PATH", "/missing:first::/bin", 1);

    const struct { char *name; int searched, direct; } scripts[] = {
        {"marked", 42, 42}, {"bare", 42, ENOEXEC}, {"by_static", 43, 43}, {"nested", 43, 43},
        {"orphan", ENOENT, ENOENT}, {"circular", ELOOP, ELOOP}, {"denied", EACCES, ENOENT},
    };
    for (int i = 0; i < COUNT(scripts); i++) {
        burn(20);
        expect_exit(status_of(execvp, scripts[i].name), scripts[i].searched, scripts[i].name);
        expect_exit(status_of(execv, scripts[i].name), scripts[i].direct, scripts[i].name);
    }
    return pass();
}
