// While threads start, the lowest free descriptor is still the program's alone to take.
#include "gauntlet.h"

static atomic_int finished;

static void *start_threads(void *unused) {
    for (int round = 0; round < 150; round++) join(start_thread(burner, 2));
    finished = 1;
    return NULL;
}

int main(void) {
    pthread_t starter = start_thread(start_threads, 0);
    while (!finished) {
        CHECK(lowest_free_fd() == 3, "something else holds descriptor 3");
        MUST(dup2(1, 3) == 3);
        spin(2000);
        CHECK(close(3) == 0, "something else closed descriptor 3");
    }
    join(starter);
    return pass();
}
