// C11 threads do not pass through pthread_create. Their results are ints, and destructors
// may work, and set their keys again, while a thread ends.
#include "gauntlet.h"
#include <threads.h>

static tss_t key;
static atomic_int destructions;

static void destroy(void *rounds_left) {
    burn(2);
    destructions++;
    tss_set(key, (char *)rounds_left - 1);
}

static int work(void *number) {
    tss_set(key, (void *)TSS_DTOR_ITERATIONS);
    burn(120);
    if ((long)number % 2) thrd_exit(-(long)number);
    return -(long)number;
}

int main(void) {
    thrd_t threads[4];
    MUST(tss_create(&key, destroy) == thrd_success);
    for (long i = 0; i < COUNT(threads); i++) MUST(thrd_create(&threads[i], work, (void *)i) == thrd_success);
    for (int i = 0, result; i < COUNT(threads); i++) {
        MUST(thrd_join(threads[i], &result) == thrd_success);
        CHECK(result == -i, "thread %d returned %d", i, result);
    }
    CHECK(destructions == 4 * TSS_DTOR_ITERATIONS, "%d destructors ran", destructions);
    return pass();
}
