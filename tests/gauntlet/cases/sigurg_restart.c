// The program's own SA_RESTART decides whether its SIGURG interrupts a read.
#include "signals.h"

static int ends[2];
static pthread_t reader;

static void *interrupt_then_write(void *unused) {
    for (int round = 0; round < 20; round++) usleep(3000), pthread_kill(reader, SIGURG);
    while (!received) usleep(1000);
    MUST(write(ends[1], "x", 1) == 1);
    return NULL;
}

int main(void) {
    reader = pthread_self();
    for (int restart = 0; restart <= 1; restart++) {
        char byte;
        on_signal(SIGURG, count_signal, restart ? SA_RESTART : 0);
        burn(200);
        received = 0;
        MUST(pipe(ends) == 0);
        pthread_t helper = start_thread(interrupt_then_write, 0);
        int result = read(ends[0], &byte, 1);
        CHECK(result == (restart ? 1 : -1), "with SA_RESTART %s, read gave %d", restart ? "on" : "off", result);
        join(helper);
    }
    return pass();
}
