// An allocator that is a thin layer over libc's, and whose functions call each other.
#include <stddef.h>
#include <string.h>

void *__libc_malloc(size_t), *__libc_realloc(void *, size_t);
void __libc_free(void *);

void *malloc(size_t size) { return __libc_malloc(size); }
void free(void *block) { __libc_free(block); }
void *realloc(void *block, size_t size) { return block ? __libc_realloc(block, size) : malloc(size); }
