// Careless programs free their alternate stack, or return from the frame that held it,
// and get away with it since they expect no more signals.
#include "signals.h"

enum { SIZE = 1 << 16 };

int main(void) {
    char *stack = map(SIZE, MAP_PRIVATE);
    MUST(sigaltstack(&(stack_t){stack, 0, SIZE}, NULL) == 0);
    on_signal(SIGUSR1, count_signal, SA_ONSTACK);
    MUST(raise(SIGUSR1) == 0 && received == 1);
    memset(stack, 0x5a, SIZE);
    burn(200);
    CHECK(all_bytes_are(stack, 0x5a, SIZE), "the former alternate stack was written to");
    MUST(munmap(stack, SIZE) == 0);
    burn(200);
    return pass();
}
