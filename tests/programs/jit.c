// Runs generated code for 400 ms, and names it in a perf map.
#include "burn.h"
#include <sys/mman.h>

int main(void) {
    const unsigned char count_down[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3}; // dec rdi; jnz; ret
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, count_down, sizeof count_down);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    MUST(map);
    fprintf(map, "%lx %zx JS:*count down.js:1\n", (unsigned long)code, sizeof count_down);
    fclose(map);
    FOR_CPU_MS(400) ((void (*)(long))code)(1000000);
    return puts(path) < 0;
}
