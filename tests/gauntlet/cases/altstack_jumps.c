// Runtimes leave a fault's handler by a jump, which a fortified libc checks with the kernel. Some
// then free the alternate stack without disabling it.
// cflags: -D_FORTIFY_SOURCE=2 -Wno-unused-result
#include "gauntlet.h"
#include <setjmp.h>

enum { SIZE = 1 << 16 };
static sigjmp_buf landing;

static void leave(int number, siginfo_t *info, void *context) {
    stack_t current;
    MUST(sigaltstack(NULL, &current) == 0);
    CHECK(current.ss_flags == SS_ONSTACK, "the handler is told that it is on no alternate stack");
    CHECK(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL) < 0, "a stack in use was disabled");
    siglongjmp(landing, 1);
}

static __attribute__((noinline)) void fault(volatile char *guarded) {
    if (!sigsetjmp(landing, 1)) *guarded = 1;
}

int main(void) {
    // It lies above the frames that are jumped to, so the jump looks wrong unless it leaves this stack.
    char stack[SIZE], *guarded = map(PAGE, MAP_PRIVATE);
    MUST(mprotect(guarded, PAGE, PROT_NONE) == 0 && sigaltstack(&(stack_t){stack, 0, SIZE}, NULL) == 0);
    on_signal(SIGSEGV, leave, SA_ONSTACK);
    for (int round = 0; round < 100; round++) fault(guarded), burn(1);
    burn(100);
    memset(stack, 0x5a, SIZE);
    burn(150);
    CHECK(all_bytes_are(stack, 0x5a, SIZE), "the former alternate stack was written to");
    return pass();
}
