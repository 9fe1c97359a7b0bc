// Emulators switch away from a handler's stack and back, which SS_AUTODISARM makes safe.
#include "signals.h"
#include <ucontext.h>

#define AUTODISARM ((int)(1U << 31))
enum { SIZE = 1 << 16 };
static ucontext_t in_handler, elsewhere;

static void visit(void) {
    for (;;) {
        stack_t current;
        MUST(sigaltstack(NULL, &current) == 0);
        CHECK(current.ss_flags & SS_DISABLE, "the alternate stack is still armed in its handler");
        burn(1);
        swapcontext(&elsewhere, &in_handler);
    }
}

static void switch_away(int number, siginfo_t *info, void *context) {
    char locals[1024];
    memset(locals, 0x5a, sizeof locals);
    swapcontext(&in_handler, &elsewhere);
    CHECK(all_bytes_are(locals, 0x5a, sizeof locals), "the handler's stack was overwritten");
}

int main(void) {
    stack_t own = {map(SIZE, MAP_PRIVATE), AUTODISARM, SIZE}, current;
    MUST(sigaltstack(&own, NULL) == 0 && getcontext(&elsewhere) == 0);
    elsewhere.uc_stack = (stack_t){map(SIZE, MAP_PRIVATE), 0, SIZE};
    makecontext(&elsewhere, visit, 0);
    on_signal(SIGUSR1, switch_away, SA_ONSTACK);
    for (int round = 0; round < 100; round++) {
        raise(SIGUSR1);
        burn(3);
        MUST(sigaltstack(NULL, &current) == 0);
        CHECK(current.ss_sp == own.ss_sp && current.ss_flags == AUTODISARM, "the stack was not armed again");
    }
    return pass();
}
