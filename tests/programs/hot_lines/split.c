// Spends CPU time in a callee, and in a part of `work` that the compiler moves to `work.cold`.
#include <time.h>

static volatile unsigned long sink;

__attribute__((noipa)) static void callee(void) {
    for (int i = 0; i < 500000; i++) sink += i;
}

__attribute__((noipa, cold)) static void complain(void) { sink = 0; }

__attribute__((noipa)) static void work(int is_rare) {
    callee();
    if (is_rare) {
        complain();
        for (int i = 0; i < 500000; i++) sink ^= i;
    }
    sink++;
}

int main(void) {
    while (clock() < CLOCKS_PER_SEC / 4) work(1);
}
