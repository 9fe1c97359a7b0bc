// Rust and Go install an alternate stack only if there is none, and disable theirs to free it.
#include "gauntlet.h"

static void expect_none(const char *when) {
    stack_t current;
    burn(25);
    MUST(sigaltstack(NULL, &current) == 0);
    CHECK(current.ss_flags == SS_DISABLE && !current.ss_sp, "there is an alternate stack %s", when);
}

static void *cycle(void *unused) {
    // The smallest that the kernel accepts is too small for a frame with wide registers.
    const size_t sizes[] = {1 << 16, 2048, 8192};
    expect_none("at first");
    for (int i = 0; i < COUNT(sizes); i++) {
        stack_t own = {map(sizes[i], MAP_PRIVATE), 0, sizes[i]}, previous;
        MUST(sigaltstack(&own, &previous) == 0);
        CHECK(previous.ss_flags == SS_DISABLE, "the previous stack was not reported as disabled");
        burn(25);
        MUST(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, &previous) == 0);
        CHECK(previous.ss_sp == own.ss_sp && previous.ss_size == own.ss_size, "another stack was reported");
        MUST(munmap(own.ss_sp, own.ss_size) == 0);
        expect_none("after it was disabled");
    }
    return NULL;
}

int main(void) {
    cycle(NULL);
    in_threads(2, cycle);
    return pass();
}
