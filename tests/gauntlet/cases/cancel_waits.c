// Cancelling a thread unwinds it through the call that it waits in, and runs its clean-up.
// cflags: -fexceptions
#include "signals.h"
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>

static pid_t sleeper;
static sem_t about_to_wait;

static void clean_up(void *unused) { received++; }

static void *wait_for_ever(void *way) {
    sigset_t nothing, urgent = set_of(SIGURG);
    struct epoll_event event;
    siginfo_t info;
    sigemptyset(&nothing);
    pthread_cleanup_push(clean_up, NULL);
    burn(40);
    sem_post(&about_to_wait);
    switch ((long)way) {
    case 0: waitpid(sleeper, NULL, 0); break;
    case 1: waitid(P_PID, sleeper, &info, WEXITED); break;
    case 2: wait4(sleeper, NULL, 0, NULL); break;
    case 3: wait(NULL); break;
    case 4: MUST(system("exec sleep 20") < 0); break;
    case 5: sigsuspend(&nothing); break;
    case 6: ppoll(NULL, 0, NULL, &nothing); break;
    case 7: pselect(0, NULL, NULL, NULL, NULL, &nothing); break;
    case 8: epoll_pwait(epoll_create1(0), &event, 1, -1, &nothing); break;
    default: mask(SIG_BLOCK, SIGURG), sigwaitinfo(&urgent, &info); break;
    }
    pthread_cleanup_pop(0);
    return NULL;
}

int main(void) {
    sleeper = must_fork();
    if (sleeper == 0) _exit(pause());
    sem_init(&about_to_wait, 0, 0);
    for (int way = 0; way < 10; way++) {
        pthread_t thread = start_thread(wait_for_ever, way);
        RETRY(sem_wait(&about_to_wait));
        usleep(20000);
        pthread_cancel(thread);
        CHECK(join(thread) == PTHREAD_CANCELED, "wait %d was not cancelled", way);
        CHECK(received == way + 1, "wait %d skipped its clean-up", way);
    }
    kill(sleeper, SIGKILL);
    reap(sleeper);
    CHECK(wait(NULL) < 0, "a cancelled system() left its child behind");
    CHECK(action_of(SIGINT).sa_handler == SIG_DFL, "a cancelled system() left SIGINT ignored");
    return pass();
}
