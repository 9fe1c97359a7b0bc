// Works for argv[1] milliseconds of CPU time, in each of a parent and a child.
// Each prints the time that it has really used, which is more if the machine has stalled at the end.
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

__attribute__((always_inline)) static inline void spin(void) {
    for (volatile int i = 0; i < 100000; i++) {}
}

__attribute__((noinline)) void burn(long ms) {
    while (clock() < ms * (CLOCKS_PER_SEC / 1000)) spin();
}

int main(int argc, char **argv) {
    fork();
    burn(atol(argv[1]));
    printf("%ld\n", clock() / (CLOCKS_PER_SEC / 1000));
    wait(NULL);
    return 0;
}
