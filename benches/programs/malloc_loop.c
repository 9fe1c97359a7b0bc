// Nothing but free and malloc of 16 to 271 bytes, 20 frames deep. It prints the loop's CPU time.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void *blocks[1024];

static __attribute__((noinline)) void descend(int depth, long pairs) {
    if (depth > 0) {
        descend(depth - 1, pairs);
        __asm__ volatile("");
        return;
    }
    for (unsigned random = 1; pairs > 0; pairs--) {
        random = random * 1664525 + 1013904223;
        void **place = &blocks[random >> 22];
        free(*place);
        *place = malloc(16 + (random >> 8) % 256);
    }
}

int main(int count, char **arguments) {
    long pairs = atol(arguments[1]);
    clock_t start = clock();
    descend(20, pairs);
    printf("each_ns=%f\n", (clock() - start) * 1e9 / CLOCKS_PER_SEC / pairs);
    return 0;
}
