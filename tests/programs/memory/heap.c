// Known amounts of memory, in phases that `tests/memory.rs` has the figures of. It is C and C++.
// With the argument `kill` it ends as the OOM killer would end it.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1L << 20)
#define KEEP(block) __asm__ volatile("" : : "r"(block) : "memory")
#ifdef __cplusplus
#define PHASE extern "C" __attribute__((noinline, noipa))
#define TAKE(size) (void *)new char[size]
#define GIVE(block) delete[] (char *)(block)
#else
#define PHASE __attribute__((noinline, noipa))
#define TAKE(size) malloc(size)
#define GIVE(block) free(block)
#endif

// Blocks in a list, through their own first words.
static inline __attribute__((always_inline)) void *chain(long bytes, long size) {
    void *first = NULL;
    for (long count = bytes / size; count > 0; count--) {
        void *block = TAKE(size);
        *(void **)block = first;
        first = block;
    }
    return first;
}

static void *unchain(void *first) {
    while (first) {
        void *next = *(void **)first;
        GIVE(first);
        first = next;
    }
    return NULL;
}

PHASE void churn(void) {
    for (long count = 256 * MIB / 256; count > 0; count--) {
        void *block = TAKE(256);
        KEEP(block);
        GIVE(block);
    }
}

PHASE void *leak(void) { return chain(64 * MIB, 1024); }
PHASE void *spike(void) { return chain(128 * MIB, 4096); }
PHASE void *hand_over(void) { return chain(64 * MIB, 2048); }
PHASE void *leak_in_child(void) { return chain(64 * MIB, 1024); }

int main(int argc, char **argv) {
    churn();
    void *leaked = leak();

    pthread_t thread;
    pthread_create(&thread, NULL, unchain, hand_over());
    pthread_join(thread, NULL);

    if (fork() == 0) {
        unchain(leaked);
        KEEP(leak_in_child());
        _exit(0);
    }
    wait(NULL);

    unchain(spike());
    if (argc > 1 && strcmp(argv[1], "kill") == 0) raise(SIGKILL);
    return 0;
}
