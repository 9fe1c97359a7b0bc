// Usage: endings HOW [LIBRARY [deep]]. The parent calls `before` 1,000 times, and each of four workers
// calls `work` 5,000 times. Then all five end in the way that HOW names. With a LIBRARY, this same
// file built with -DLIBRARY, the calls go there too, and every process but one unloads it early;
// or with `deep`, it is bound to libc past any preloaded library, and stays.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int sink;

#ifdef LIBRARY
void plugin(void) { sink++; }
#else
__attribute__((noinline)) void before(void) { sink++; }
__attribute__((noinline)) void work(void) { sink++; }
__attribute__((noinline)) void never(void) { sink++; }

static int *volatile nowhere;

static void nothing(void) {}

static void end(const char *how) {
    if (!strcmp(how, "exit")) exit(0);
    if (!strcmp(how, "_exit")) _exit(0);
    if (!strcmp(how, "exec")) execlp("true", "true", NULL);
    if (!strcmp(how, "long-exec")) execlp("sleep", "sleep", "0.4", NULL);
    if (!strcmp(how, "crash")) *nowhere = 0;
    if (!strcmp(how, "never")) never();
    if (!strcmp(how, "hang")) printf("pid %d\n", getpid()), fflush(stdout), pause();
    raise(SIGKILL);
}

int main(int argc, char **argv) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    int with_parent = !strcmp(argv[1], "kill") || !strcmp(argv[1], "hang"), done[2];
    void *library = argc > 2 ? dlopen(argv[2], RTLD_NOW | (argc > 3 ? RTLD_DEEPBIND : 0)) : NULL;
    void (*plugin)(void) = library ? (void (*)(void))dlsym(library, "plugin") : nothing;
    if (argc > 3) library = NULL;
    if (pipe(done)) return 1;
    for (int i = 0; i < 1000; i++) before(), plugin();
    for (int worker = 0; worker < 4; worker++) {
        if (fork()) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execl("/nonexistent", "nonexistent", NULL);
        for (int i = 0; i < 5000; i++) work(), plugin();
        if (library && worker) dlclose(library);
        close(done[1]);
        if (with_parent) pause();
        end(argv[1]);
    }
    close(done[1]);
    if (read(done[0], &argc, 1)) return 1;
    if (library) dlclose(library);
    while (!with_parent && wait(NULL) > 0) {}
    end(argv[1]);
}
#endif
