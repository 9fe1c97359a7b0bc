// Interpreters and green threads leave handlers by jumping, with or without restoring the mask.
#include "signals.h"
#include <setjmp.h>
#include <ucontext.h>

static sigjmp_buf landing;
static ucontext_t resumption;
static volatile int by_context, jumped;

static void leave(int number, siginfo_t *info, void *context) {
    burn(0.2);
    jumped = 1;
    if (by_context) setcontext(&resumption);
    siglongjmp(landing, 1);
}

static __attribute__((noinline)) void jump_once(int number, int restore_mask) {
    jumped = 0;
    if (by_context) getcontext(&resumption);
    else (void)sigsetjmp(landing, restore_mask);
    if (!jumped) raise(number);
}

int main(void) {
    MUST(sigaltstack(&(stack_t){map(1 << 16, MAP_PRIVATE), 0, 1 << 16}, NULL) == 0);
    const int numbers[] = {SIGUSR1, SIGURG}, flags[] = {0, SA_ONSTACK, SA_ONSTACK | SA_NODEFER};
    for (int round = 0; round < 54; round++) {
        int number = numbers[round % 2], flag = flags[round / 2 % 3], way = round / 6 % 3;
        on_signal(number, leave, flag);
        by_context = way == 2;
        jump_once(number, way == 1);
        int stays_blocked = way == 0 && !(flag & SA_NODEFER);
        CHECK(is_blocked(number) == stays_blocked, "round %d left its own signal wrong", round);
        if (stays_blocked) mask(SIG_UNBLOCK, number);
        for (int i = 0; i < COUNT(numbers); i++)
            CHECK(!is_blocked(numbers[i]), "round %d left signal %d blocked", round, numbers[i]);
        burn(10);
    }
    return pass();
}
