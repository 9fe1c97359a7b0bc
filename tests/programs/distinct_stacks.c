// Runs for so many seconds of CPU time, nearly every moment under another stack, 30 calls deep.
#include <stdlib.h>
#include <time.h>

typedef void Step(int depth);
extern Step *steps[4];
static volatile unsigned long sink;
static unsigned long state = 88172645463325252;

// Each has its own constant, so that the compiler cannot fold them into one.
#define STEP(name, constant)                          \
    __attribute__((noinline)) void name(int depth) {  \
        state ^= state << 13;                         \
        state ^= state >> 7;                          \
        state ^= state << 17;                         \
        if (depth) steps[state & 3](depth - 1);       \
        else for (int i = 0; i < 5000; i++) sink += i; \
        sink += constant;                             \
    }
STEP(north, 1) STEP(east, 2) STEP(south, 3) STEP(west, 4)
Step *steps[4] = {north, east, south, west};

int main(int count, char **arguments) {
    double seconds = count > 1 ? atof(arguments[1]) : 1;
    while (clock() < seconds * CLOCKS_PER_SEC)
        for (int i = 0; i < 500; i++) north(29);
}
