// Uses gperftools' heap profiler: by its functions with an argument, and otherwise only allocates.
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1L << 20)
#define FRAME __attribute__((noinline, noipa))
#define KEEP(block) __asm__ volatile("" : : "r"(block) : "memory")
#define WEAK __attribute__((weak))

WEAK void HeapProfilerStart(const char *), HeapProfilerStop(void), HeapProfilerDump(const char *);
WEAK int IsHeapProfilerRunning(void);
WEAK char *GetHeapProfile(void);

// Each takes so many blocks of 8 MiB, which are all sampled.
static FRAME void kept(int count) {
    while (count--) KEEP(malloc(8 * MIB));
}

static FRAME void dropped(int count) {
    while (count--) {
        void *block = malloc(8 * MIB);
        KEEP(block);
        free(block);
    }
}

int main(int count, char **arguments) {
    if (count > 1) {
        kept(3);
        HeapProfilerStart(arguments[1]);
    }
    dropped(5);
    kept(10);
    if (count > 1) {
        HeapProfilerDump("halfway");
        kept(2);
        char *text = GetHeapProfile();
        fputs(text, stdout);
        free(text);
        int was_running = IsHeapProfilerRunning();
        HeapProfilerStop();
        return !was_running || IsHeapProfilerRunning();
    }
    if (fork() == 0) return kept(4), 0;
    wait(NULL);
    kept(20);
    return 0;
}
