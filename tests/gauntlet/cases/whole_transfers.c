// Long reads stop early if a signal is pending, and many callers never look at the count.
#include "gauntlet.h"
#include <sys/random.h>

int main(void) {
    enum { SIZE = 8 << 20 };
    char *buffer = map(SIZE, MAP_PRIVATE);
    int zero = open("/dev/zero", O_RDONLY);
    FOR_CPU_MS(500) {
        CHECK(read(zero, buffer, SIZE) == SIZE, "a read of /dev/zero was short");
        CHECK(getrandom(buffer, SIZE / 8, 0) == SIZE / 8, "getrandom was short");
        burn(1);
    }
    return pass();
}
