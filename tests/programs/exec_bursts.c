// exec_bursts COUNT THIS OTHER: a burst of work, then straight into OTHER, COUNT times over.
#include "burn.h"

int main(int argc, char **argv) {
    MUST(argc == 4);
    int left = atoi(argv[1]);
    if (left == 0) return puts("done") < 0;
    char count[16];
    snprintf(count, sizeof count, "%d", left - 1);
    // Every third exec stays with the same kind of program. Bursts end at every phase of a period.
    char *next = argv[left % 3 ? 3 : 2], *other = argv[left % 3 ? 2 : 3];
    spin(200000 + left * 7919L % 1500000);
    MUST(execl(next, next, count, next, other, NULL) == 0);
}
