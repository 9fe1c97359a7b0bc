// xargs and linkers fill the kernel's room for arguments, also from threads with little stack.
#include "confine.h"

enum { ROOM = 2 << 20, MANY = 100000 };
static char *arguments[MANY + 2], *variables[MANY + 1];

static void *run(void *unused) {
    pid_t pid = vfork();
    if (pid == 0) execve(arguments[0], arguments, variables), _exit(errno);
    expect_exit(reap(pid), 0, "a program with a long list");
    return NULL;
}

static void run_on_small_stack(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 64 << 10);
    MUST(pthread_create(&thread, &attributes, run, NULL) == 0);
    join(thread);
}

int main(int argc, char **argv) {
    if (argc > 1) return 0;
    limit(RLIMIT_STACK, 4 * ROOM);
    burn(100);
    arguments[0] = argv[0], arguments[1] = "x";
    for (int i = 0; i < MANY; i++) variables[i] = "A=b";
    run_on_small_stack();

    // Each string costs its bytes and a pointer, and the program's path is stored once more.
    variables[0] = NULL;
    long left = ROOM - 2 * (strlen(argv[0]) + 1) - 8;
    for (int i = 1; left >= 64; i++, left -= 32) arguments[i] = "twenty-three characters";
    run_on_small_stack();
    return pass();
}
