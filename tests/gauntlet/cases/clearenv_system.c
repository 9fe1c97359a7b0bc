// Daemons empty their environment before they call the shell.
#include "signals.h"

int main(int argc, char **argv) {
    if (argc > 1) return burn(150), puts(getenv("WORD") ?: "unset") < 0;
    char command[PATH_MAX], line[32] = "";
    MUST(clearenv() == 0);
    snprintf(command, sizeof command, "'%s' child >/dev/null; exit 3", argv[0]);
    expect_exit(system(command), 3, "system");
    CHECK(!environ || !*environ, "system left %s in the environment", *environ);
    CHECK(system(NULL), "there is no shell");
    CHECK(action_of(SIGINT).sa_handler == SIG_DFL && !is_blocked(SIGCHLD), "system left signals changed");

    setenv("WORD", "set", 1);
    snprintf(command, sizeof command, "'%s' child 2>&1", argv[0]);
    for (int round = 0; round < 2; round++) {
        FILE *output = popen(command, "r");
        MUST(output && fgets(line, sizeof line, output));
        CHECK(!strcmp(line, "set\n"), "the child printed %s", line);
        expect_exit(pclose(output), 0, "popen");
        CHECK(environ[0] && !environ[1], "popen changed the environment");
    }
    return pass();
}
