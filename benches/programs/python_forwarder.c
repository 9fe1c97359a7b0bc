// Preloaded into CPython, it wraps the allocators with functions that only pass each call on. That is
// the least that a hook can cost: an optimised build has its own allocator inlined until then.
#include <stddef.h>

typedef struct {
    void *context;
    void *(*malloc)(void *, size_t);
    void *calloc, *realloc;
    void (*free)(void *, void *);
} Allocator;

void PyMem_GetAllocator(int domain, Allocator *allocator) __attribute__((weak));
void PyMem_SetAllocator(int domain, Allocator *allocator) __attribute__((weak));

static Allocator original;

static void *forward_malloc(void *context, size_t size) { return original.malloc(context, size); }
static void forward_free(void *context, void *block) { original.free(context, block); }

// The domains of memory and of objects share one allocator.
static __attribute__((constructor)) void wrap(void) {
    if (!PyMem_GetAllocator) return;
    PyMem_GetAllocator(2, &original);
    Allocator wrapped = original;
    wrapped.malloc = forward_malloc;
    wrapped.free = forward_free;
    PyMem_SetAllocator(1, &wrapped);
    PyMem_SetAllocator(2, &wrapped);
}
