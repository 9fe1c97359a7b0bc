// systemd's SystemCallFilter= kills for some calls, and holds through every later exec.
#include "seccomp.h"

int main(int argc, char **argv) {
    int hop = argc > 1 ? atoi(argv[1]) : 0;
    if (hop == 0) install(filter(CALLS(PROFILING_CALLS), SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW));
    burn(100);
    join(start_thread(burner, 100));
    if (hop == 2) return pass();
    execle(argv[0], argv[0], hop == 0 ? "1" : "2", NULL, (char *[]){NULL});
    fail("exec: %m");
}
