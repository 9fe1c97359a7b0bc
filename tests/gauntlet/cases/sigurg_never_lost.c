// Go sends a thread one SIGURG and waits for it. One that merged with a pending tick would hang it.
#include "signals.h"

int main(void) {
    on_signal(SIGURG, count_signal, SA_RESTART);
    int sent = 0;
    FOR_CPU_MS(600)
        for (int round = 0; round < 100; round++) {
            spin(2000);
            MUST(pthread_kill(pthread_self(), SIGURG) == 0);
            sent++;
            CHECK(received == sent, "SIGURG %d was lost or doubled", sent);
        }
    return pass();
}
