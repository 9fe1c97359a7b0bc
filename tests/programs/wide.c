// For argv[1] milliseconds, works under 200 kB of stack. Its root changes every argv[2] of them.
#include "burn.h"

static FRAME void leaf_a(double ms) { burn(ms); }
static FRAME void leaf_b(double ms) { burn(ms); }

static FRAME void descend(int levels, void (*leaf)(double), double ms) {
    volatile char padding[1000];
    padding[0] = 0;
    if (levels > 1) descend(levels - 1, leaf, ms + padding[0]);
    else leaf(ms);
}

static FRAME void root_a(double ms) { descend(200, leaf_a, ms); }
static FRAME void root_b(double ms) { descend(200, leaf_b, ms); }

int main(int argc, char **argv) {
    for (double turn = atof(argv[2]); cpu_ms() < atof(argv[1]);) root_a(turn), root_b(turn);
    return 0;
}
