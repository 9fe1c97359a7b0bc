// A register that looks like a frame pointer points to memory that another thread keeps unmapping.
#include "signals.h"

static char *page;
static atomic_int is_done;

// Its unwind rules find the caller through rbp, and through a long chain of words from there.
void lean_on(char *frame, long rounds);
__asm__(".text\n.globl lean_on\n.type lean_on, @function\nlean_on: .cfi_startproc\n"
        "push %rbp\nmov %rdi, %rbp\n.cfi_def_cfa %rbp, 16\n.cfi_offset %rbp, -16\n"
        "1: dec %rsi\n.globl leaning\nleaning: jnz 1b\npop %rbp\n.cfi_def_cfa %rsp, 8\nret\n.cfi_endproc");
extern char leaning[];

static void *flicker(void *unused) {
    while (!is_done) {
        MUST(mprotect(page, PAGE, PROT_NONE) == 0);
        spin(2000);
        MUST(mprotect(page, PAGE, PROT_READ) == 0);
        spin(2000);
    }
    return NULL;
}

static void *lean(void *blocks_faults) {
    if (blocks_faults) mask(SIG_BLOCK, SIGSEGV);
    FOR_CPU_MS(300) lean_on(page, 100000);
    return NULL;
}

int main(void) {
    // Above this stack, as a caller's frame would be.
    char room[3 * PAGE];
    page = (char *)((uintptr_t)(room + PAGE) & -PAGE);
    char **words = (char **)page;
    for (int i = 0; i + 2 < PAGE / 8; i += 2) words[i] = (char *)&words[i + 2], words[i + 1] = leaning;
    pthread_t thread = start_thread(flicker, 0);
    lean(NULL);
    join(start_thread(lean, 1));
    is_done = 1;
    join(thread);
    MUST(mprotect(page, PAGE, PROT_READ | PROT_WRITE) == 0);
    return pass();
}
