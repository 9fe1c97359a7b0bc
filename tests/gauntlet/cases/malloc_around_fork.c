// One thread forks while others are inside the allocator. The hooks of pthread_atfork allocate, and
// each child frees what it has inherited and allocates more.
#include "gauntlet.h"

enum { SIZE = 70000 };
static atomic_bool is_done;
static char *inherited[16];

static void allocate(void) {
    char *volatile block = malloc(SIZE);
    MUST(block);
    free(block);
}

static void *churn(void *id) {
    while (!is_done) allocate();
    return NULL;
}

int main(void) {
    MUST(pthread_atfork(allocate, allocate, allocate) == 0);
    for (int i = 0; i < COUNT(inherited); i++) memset(inherited[i] = malloc(SIZE), i, SIZE);
    pthread_t threads[] = {start_thread(churn, 0), start_thread(churn, 1)};
    for (int round = 0; round < 12; round++) {
        pid_t child = must_fork();
        if (child == 0) {
            for (int i = 0; i < COUNT(inherited); i++) {
                CHECK(all_bytes_are(inherited[i], i, SIZE), "an inherited block has changed");
                free(inherited[i]);
            }
            // Reading the CPU clock lets the scheduler preempt a thread between ticks. Beside threads that
            // do not read it, a child that did so in each round would be found by hardly any tick.
            FOR_CPU_MS(25)
                for (int i = 0; i < 250000; i++) allocate();
            exit(0);
        }
        expect_success(child, "the child");
    }
    is_done = 1;
    for (int i = 0; i < COUNT(threads); i++) join(threads[i]);
    return pass();
}
