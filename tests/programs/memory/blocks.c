// Blocks in the patterns that the first argument names. `tests/memory.rs` says what each must read.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB (1L << 20)
#define FRAME __attribute__((noinline, noipa))
#define KEEP(block) __asm__ volatile("" : : "r"(block) : "memory")

#ifdef PLUGIN
void release_in_plugin(void *block) { free(block); }
void *take_in_plugin(size_t size) { return malloc(size); }
#else
// Each way to allocate takes 32 MiB, and frees three blocks in four.
enum { SIZE = 4096, COUNT = 32 * MIB / SIZE };
static void (*volatile release)(void *) = free;
static char text[SIZE];
static void *plugin;

#define WAY(name, allocate, free_it)                                                               \
    static FRAME void name(void) {                                                                 \
        for (int i = 0; i < COUNT; i++) {                                                          \
            void *block = NULL;                                                                    \
            allocate;                                                                              \
            KEEP(block);                                                                           \
            if (i % 4) free_it;                                                                    \
        }                                                                                          \
    }

WAY(by_calloc, block = calloc(8, SIZE / 8), free(block))
WAY(by_realloc, block = realloc(malloc(1), SIZE), KEEP(realloc(block, 0)))
WAY(by_posix_memalign, KEEP(posix_memalign(&block, 64, SIZE)), free(block))
WAY(by_aligned_alloc, block = aligned_alloc(64, SIZE), free(block))
WAY(by_memalign, block = memalign(64, SIZE), free(block))
WAY(by_valloc, block = valloc(SIZE), free(block))
WAY(by_strdup, block = strdup(text), free(block))
WAY(through_a_pointer, block = malloc(SIZE), release(block))
WAY(in_a_plugin, block = ((void *(*)(size_t))dlsym(plugin, "take_in_plugin"))(SIZE),
    ((void (*)(void *))dlsym(plugin, "release_in_plugin"))(block))

static FRAME void *outlives_a_failure(void) {
    volatile size_t too_much = SIZE_MAX / 4;
    void *block = malloc(8 * MIB), *moved = realloc(block, too_much);
    return moved ? moved : block;
}

static void every_way(const char *path) {
    memset(text, 'x', SIZE - 1);
    plugin = dlopen(path, RTLD_LAZY);
    by_calloc(), by_realloc(), by_posix_memalign(), by_aligned_alloc(), by_memalign(), by_valloc();
    by_strdup(), through_a_pointer(), in_a_plugin();
    KEEP(outlives_a_failure());
}

static FRAME void keep(long bytes, long size) {
    for (long count = bytes / size; count > 0; count--) KEEP(malloc(size));
}

// A heap of 1 MiB, whose blocks are replaced over and over.
static FRAME void turn_over(long bytes) {
    static void *blocks[MIB / 256];
    for (long i = 0; i < bytes / 256; i++) {
        void **place = &blocks[i % (MIB / 256)];
        free(*place);
        *place = malloc(256);
    }
}

static FRAME void flood(int leaks) {
    for (int round = 0; round < 2048; round++) {
        for (int i = 0; i < 512; i++) {
            void *buffer = malloc(100 << 10);
            KEEP(buffer);
            free(buffer);
        }
        if (leaks) keep(256 << 10, 64 << 10);
    }
}

// Prints a line, and waits for the file of that name.
static void meet(const char *name) {
    printf("%s %d\n", name, getpid());
    fflush(stdout);
    while (access(name, F_OK)) usleep(1000);
}

static FRAME void **freed_later(void) {
    static void *blocks[256];
    for (int i = 0; i < 256; i++) blocks[i] = malloc(8 * MIB);
    return blocks;
}

int main(int count, char **arguments) {
    const char *pattern = arguments[1];
    if (!strcmp(pattern, "ways")) {
        every_way(arguments[2]);
    } else if (!strcmp(pattern, "small")) {
        keep(400 << 10, 100);
    } else if (!strcmp(pattern, "turnover")) {
        turn_over(2048 * MIB);
    } else if (!strncmp(pattern, "flood", 5)) {
        flood(strcmp(pattern, "flood-alone"));
    } else if (!strcmp(pattern, "exec")) {
        keep(256 * MIB, 8 * MIB);
        execl(arguments[0], arguments[0], "small", NULL);
    } else if (!strcmp(pattern, "pause")) {
        void **blocks = freed_later();
        keep(256 * MIB, 8 * MIB);
        meet("held");
        turn_over(atol(arguments[2]) * MIB);
        for (int i = 0; i < 256; i++) free(blocks[i]);
        meet("freed");
    } else if (!strcmp(pattern, "steady")) {
        turn_over(512 * MIB);
        meet("early");
        turn_over(2048 * MIB);
        meet("late");
    } else {
        Dl_info found;
        dladdr(dlsym(RTLD_DEFAULT, "malloc"), &found);
        printf("%s %d\n", strrchr(found.dli_fname, '/') + 1, release == found.dli_saddr);
    }
    return 0;
}
#endif
