// Work that simple clocks misjudge. Prints the milliseconds that `measured` really used.
#include "burn.h"
#include <fcntl.h>
#include <pthread.h>

static double total;

INLINE int on_the_beat(void) { return (long)ms_on(CLOCK_MONOTONIC) % 4 == 0; }

static FRAME void other(void) {
    while (!on_the_beat()) spin(3000);
}

static FRAME void *measured(void *kind) {
    double start = cpu_ms();
    if (strcmp(kind, "beat") == 0) {
        while (on_the_beat()) spin(3000);
    } else if (strcmp(kind, "brief") == 0) {
        spin(400000);
    } else {
        static char buffer[1 << 16];
        int zero = open("/dev/zero", O_RDONLY);
        for (int i = 0; i < 20000; i++) MUST(read(zero, buffer, sizeof buffer) > 0);
        close(zero);
    }
    total += cpu_ms() - start;
    return NULL;
}

int main(int argc, char **argv) {
    char *kind = argv[argc - 1];
    for (int rounds = 0; total < 1200; rounds++) {
        if (strcmp(kind, "brief") == 0) {
            pthread_t thread;
            MUST(pthread_create(&thread, NULL, measured, kind) == 0 && pthread_join(thread, NULL) == 0);
        } else if (strcmp(kind, "beat") == 0) {
            other(), measured(kind);
        } else {
            burn(10), measured(kind);
        }
    }
    printf("%f\n", total);
    return 0;
}
