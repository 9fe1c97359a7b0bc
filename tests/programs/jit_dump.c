// Describes generated code in a jitdump file in a folder of its own, which it deletes at the end.
// One address holds `first` and then `second`, which then moves. Each runs for 200 ms.
#include "burn.h"
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>

static const unsigned char count_down[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3}; // dec rdi; jnz; ret
static int dump;

static void record(uint32_t kind, const uint64_t *words, size_t count, const char *text, size_t code_bytes) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    size_t text_bytes = text ? strlen(text) + 1 : 0;
    uint64_t size = 16 + count * 8 + text_bytes + code_bytes;
    uint64_t header[] = {kind | size << 32, now.tv_sec * 1000000000ull + now.tv_nsec};
    MUST(write(dump, header, 16) > 0 && write(dump, words, count * 8) > 0);
    MUST(write(dump, text ? text : "", text_bytes) >= 0 && write(dump, count_down, code_bytes) >= 0);
}

static void run(char *code) {
    memcpy(code, count_down, sizeof count_down);
    FOR_CPU_MS(200) ((void (*)(long))code)(1000000);
}

int main(void) {
    char path[64];
    snprintf(path, sizeof path, "dumps/jit-%d.dump", getpid());
    mkdir("dumps", 0755);
    dump = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
    uint32_t header[10] = {0x4a695444, 1, sizeof header, 62, 0, getpid()};
    MUST(write(dump, header, sizeof header) > 0);
    MUST(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, dump, 0) != MAP_FAILED);

    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t at = (uint64_t)code, size = sizeof count_down;
    record(0, (uint64_t[]){0, at, at, size, 1}, 5, "first", size);
    run(code);
    record(2, (uint64_t[]){at, 1, at, 42}, 4, "toy.js", 0);
    record(0, (uint64_t[]){0, at, at, size, 2}, 5, "second", size);
    run(code);
    record(1, (uint64_t[]){0, at + 256, at, at + 256, size, 2}, 6, NULL, 0);
    run(code + 256);
    return unlink(path);
}
