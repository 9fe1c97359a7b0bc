// Thread-local destructors allocate and free until the very last round, and so do exit handlers, after
// a profiler has put its own state for that thread away.
#include "gauntlet.h"

enum { SIZE = 300000, ROUNDS = 4 };
static pthread_key_t key;
static atomic_int destructors;

static char *filled(int byte) {
    char *block = malloc(SIZE);
    MUST(block);
    return memset(block, byte, SIZE);
}

static void destroy(void *value) {
    int round = *(char *)value;
    CHECK(all_bytes_are(value, round, SIZE), "a block was overwritten");
    char *next = filled(round + 1);
    free(value);
    destructors++;
    if (round < ROUNDS) pthread_setspecific(key, next);
    else free(next);
}

static void *body(void *id) {
    // In long rounds, for the reason given in malloc_around_fork.c.
    FOR_CPU_MS(100) spin(5000000);
    pthread_setspecific(key, filled(1));
    if ((long)id % 2) pthread_exit(NULL);
    return NULL;
}

static void at_exit(void) {
    free(filled(9));
    CHECK(destructors == 8 * ROUNDS, "%d destructors ran", destructors);
    pass();
}

int main(void) {
    MUST(pthread_key_create(&key, destroy) == 0 && atexit(at_exit) == 0);
    for (int wave = 0; wave < 2; wave++) in_threads(4, body);
    return 0;
}
