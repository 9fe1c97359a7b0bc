// Shells and event loops unblock a signal only while they wait, and trust that a wait which
// ends with EINTR has run its handler.
#include "signals.h"
#include <poll.h>
#include <sys/epoll.h>

int __ppoll_chk(struct pollfd *, nfds_t, const struct timespec *, const sigset_t *, size_t);

static int wait_once(int way, int epoll, const sigset_t *during) {
    struct epoll_event event;
    switch (way) {
    case 0: return sigsuspend(during);
    case 1: return ppoll(NULL, 0, NULL, during);
    case 2: return __ppoll_chk(NULL, 0, NULL, during, 0);
    case 3: return pselect(0, NULL, NULL, NULL, NULL, during);
    case 4: return epoll_pwait(epoll, &event, 1, -1, during);
    default: return epoll_pwait2(epoll, &event, 1, NULL, during);
    }
}

int main(void) {
    int epoll = epoll_create1(0);
    sigset_t nothing;
    sigemptyset(&nothing);
    // Lower numbers are delivered first, so this one loses a race with most others.
    on_signal(SIGRTMIN, count_signal, 0);
    mask(SIG_BLOCK, SIGRTMIN);
    for (int way = 0; way < 6; way++)
        FOR_CPU_MS(120) {
            received = 0;
            MUST(raise(SIGRTMIN) == 0);
            int result = wait_once(way, epoll, &nothing);
            if (result < 0 && errno == ENOSYS) break;
            CHECK(result < 0 && received == 1, "wait %d returned before its handler ran", way);
            CHECK(is_blocked(SIGRTMIN) && !is_blocked(SIGURG), "wait %d changed the mask", way);
        }
    return pass();
}
