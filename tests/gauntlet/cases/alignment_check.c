// Every JVM turns the processor's alignment check on for a moment as it starts. The kernel
// leaves it on in a signal handler, where any unaligned access then raises SIGBUS.
#include "gauntlet.h"
#include <x86intrin.h>

enum { ALIGNMENT_CHECK = 1 << 18 };

static volatile sig_atomic_t seen_in_handler = -1;

COMMON int is_checking(void) { return (__readeflags() & ALIGNMENT_CHECK) != 0; }

COMMON void set_checking(int on) {
    __writeeflags((__readeflags() & ~ALIGNMENT_CHECK) | (on ? ALIGNMENT_CHECK : 0));
}

static void note_flag(int number, siginfo_t *info, void *context) { seen_in_handler = is_checking(); }

// Without libc, which makes unaligned accesses of its own.
static int flag_in_handler(int on) {
    long result = SYS_kill, pid = getpid();
    set_checking(on);
    __asm__ volatile("syscall" : "+a"(result) : "D"(pid), "S"((long)SIGURG) : "rcx", "r11", "memory");
    set_checking(0);
    return seen_in_handler;
}

int main(void) {
    FOR_CPU_MS(600) {
        set_checking(1);
        spin(2000000);
        int is_kept = is_checking();
        set_checking(0);
        CHECK(is_kept, "the alignment check was turned off");
    }
    on_signal(SIGURG, note_flag, 0);
    CHECK(flag_in_handler(1) == 1, "the handler found the alignment check off");
    CHECK(flag_in_handler(0) == 0, "the handler found the alignment check on");
    return pass();
}
