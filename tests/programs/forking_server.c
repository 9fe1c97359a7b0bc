// Gives each job a process or a thread of its own, until the file `stop` appears.
#include "burn.h"
#include <pthread.h>

static FRAME void *serve(void *unused) {
    burn(2);
    return unused;
}

int main(void) {
    dprintf(1, "pid %d\n", getpid());
    while (access("stop", F_OK) != 0) {
        pthread_t thread;
        pid_t pid = fork();
        if (pid == 0) serve(NULL), _exit(0);
        reap(pid);
        MUST(pthread_create(&thread, NULL, serve, NULL) == 0 && pthread_join(thread, NULL) == 0);
    }
    return 0;
}
