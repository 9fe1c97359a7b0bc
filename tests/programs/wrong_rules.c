// Spends 100 ms in each of some routines whose unwind rules are wrong or missing, as hand-written
// ones often are, and then again in a thread. A coroutine follows, whose first frame is a true root.
#include "burn.h"
#include <pthread.h>
#include <ucontext.h>

#define SYMBOL(name, code) \
    ".globl " name "\n.type " name ", @function\n" name ":\n" code "\n.size " name ", . - " name "\n"

// It counts its first argument down between these instructions. Only the loop has the routine's name,
// since at the first and the last instruction the rules are right, and a sample there is no guess.
#define ROUTINE(name, before, after)                   \
    void enter_##name(long rounds, void *data);        \
    __asm__(".text\n" SYMBOL("enter_" #name, before)   \
            SYMBOL(#name, "1: dec %rdi\njnz 1b")       \
            SYMBOL("leave_" #name, after))

// Its rules miss the push, so they take what it has pushed for the return address.
ROUTINE(pushes_zero, ".cfi_startproc\npush $0", "pop %rax\nret\n.cfi_endproc");
ROUTINE(pushes_pointer, ".cfi_startproc\npush %rsi", "pop %rax\nret\n.cfi_endproc");
ROUTINE(claims_root, ".cfi_startproc\n.cfi_undefined rip\nnop", "ret\n.cfi_endproc");
// Its frame pointer leads to what looks like the last link of a chain, with data for a caller.
ROUTINE(has_no_rules, "push %rbp\npush %rsi\npush $0\nmov %rsp, %rbp",
        "add $16, %rsp\npop %rbp\nret");

static FRAME void *calling(void *data) {
    void (*routines[])(long, void *) = {enter_pushes_zero, enter_pushes_pointer, enter_claims_root,
                                        enter_has_no_rules};
    for (int i = 0; i < 4; i++)
        FOR_CPU_MS(100) routines[i](3000000, data);
    return NULL;
}

static FRAME void in_coroutine(void) { burn(100); }

static void run_coroutine(void) {
    static ucontext_t caller, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = calloc(1, 1 << 16), .ss_size = 1 << 16};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, in_coroutine, 0);
    swapcontext(&caller, &coroutine);
}

int main(void) {
    char *data = calloc(1, 256);
    pthread_t thread;
    calling(data + 128);
    MUST(pthread_create(&thread, NULL, calling, data + 128) == 0);
    pthread_join(thread, NULL);
    run_coroutine();
}
