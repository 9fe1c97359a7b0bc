// A program with an allocator of its own, whose functions are named as NAMED(name) says.
#include <stddef.h>
#include <string.h>

#ifndef NAMED
#define NAMED(name) name
#endif

static _Alignas(16) char arena[1 << 20];
static size_t used;

void *NAMED(malloc)(size_t size) {
    if (size > sizeof arena - used) return NULL;
    used += (size + 15) & ~15;
    return arena + used - ((size + 15) & ~15);
}

void NAMED(free)(void *block) {}

// jemalloc begins its messages so.
const char *volatile prefix = "<jemalloc>: ";

int main(void) {
    for (volatile long i = 0; i < 100000000; i++) continue;
    return NAMED(malloc)(strlen(prefix)) == NULL;
}
