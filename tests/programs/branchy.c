// One hot loop with a lopsided branch, an inlined callee, and two blocks on one line.
#include <stdlib.h>
#include <time.h>

static volatile unsigned long sink;

static inline __attribute__((always_inline)) unsigned long scramble(unsigned long x) {
    for (int i = 0; i < 8; i++) x = (x ^ x >> 7) * 0x9e3779b97f4a7c15;
    return x;
}

__attribute__((noinline)) void hot(void) {
    for (unsigned long i = 0; i < 100000; i++) {
        if (i % 1024 == 0) sink = rand(); else sink = scramble(i + sink);
    }
}

int main(void) {
    while (clock() < CLOCKS_PER_SEC / 4) hot();
}
