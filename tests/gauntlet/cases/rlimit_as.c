// Batch systems cap the address space, and jobs use most of what they asked for.
#include "confine.h"
#include "crowd.h"

int main(int argc, char **argv) {
    if (argc == 1) {
        limit(RLIMIT_AS, 128 << 20);
        run_silently((char *[]){argv[0], "job", NULL});
        return pass();
    }
    int started = start_crowd(100, 4);
    CHECK(started == 100, "only %d of 100 threads could start", started);
    CHECK(malloc(100 << 20), "100 MiB of the 128 allowed could not be allocated");
    return 0;
}
