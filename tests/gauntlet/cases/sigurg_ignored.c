// A signal that is ignored, as SIGURG is by default, interrupts nothing.
#include "signals.h"
#include <poll.h>

static void *pester(void *thread) {
    for (int round = 0; round < 20; round++) usleep(2000), pthread_kill((pthread_t)thread, SIGURG);
    return NULL;
}

int main(void) {
    for (int round = 0; round < 2; round++) {
        burn(200);
        pthread_t helper = start_thread(pester, pthread_self());
        CHECK(poll(NULL, 0, 80) == 0, "an ignored SIGURG interrupted poll");
        join(helper);
        signal(SIGURG, SIG_IGN);
    }
    return pass();
}
