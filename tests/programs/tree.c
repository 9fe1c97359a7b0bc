// Burns argv[1] milliseconds in each kind of place that a process tree has.
#include "burn.h"
#include <pthread.h>
#include <spawn.h>

static double ms;

static FRAME void in_main(void) { burn(ms); }
static FRAME void in_child(void) { burn(ms); }
static FRAME void in_grandchild(void) { burn(ms); }
static FRAME void in_spawned(void) { burn(ms); }
static FRAME void in_depths(void) { burn(ms); }

static FRAME void *in_thread(void *unused) {
    burn(ms);
    return unused;
}

static FRAME int in_callback(const void *left, const void *right) {
    burn(ms);
    return *(const int *)left - *(const int *)right;
}

static FRAME void descend(int levels) {
    if (levels > 1) descend(levels - 1);
    else in_depths();
}

int main(int argc, char **argv) {
    ms = atof(argv[1]);
    if (argc > 2) return in_spawned(), 0;

    in_main();
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, in_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);

    pid_t pid = fork();
    if (pid == 0) {
        in_child();
        if ((pid = fork()) == 0) in_grandchild();
        else reap(pid);
        exit(0);
    }
    reap(pid);
    MUST(posix_spawn(&pid, argv[0], NULL, NULL, (char *[]){argv[0], argv[1], "spawned", NULL}, environ) == 0);
    reap(pid);

    qsort((int[]){2, 1}, 2, sizeof(int), in_callback);
    descend(900);
    return 0;
}
