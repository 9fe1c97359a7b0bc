// Holds 64 MiB from its start and 32 MiB for a while. Each stage lasts for as many rotations of
// the file `p` as the argument says.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MIB (1L << 20)

static void *volatile kept;

__attribute__((noinline)) static void early(void) { kept = malloc(64 * MIB); }
__attribute__((noinline)) static void passing(void) { kept = malloc(32 * MIB); }
__attribute__((noinline)) static void late(void) { kept = malloc(16 * MIB); }

static int rotations(void) {
    char name[16];
    for (int count = 0;; count++) {
        snprintf(name, sizeof name, "p.%d", count + 1);
        if (access(name, F_OK) != 0) return count;
    }
}

static void await_rotations(int more) {
    for (int wanted = rotations() + more; rotations() < wanted;) usleep(10000);
}

int main(int argc, char **argv) {
    int pause = argc > 1 ? atoi(argv[1]) : 0;
    early();
    passing();
    await_rotations(pause);
    free(kept);
    await_rotations(pause);
    late();
    return 0;
}
