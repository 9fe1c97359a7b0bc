// Spends a third of a second of CPU time in one function.
#include <time.h>

__attribute__((noinline)) void burn(void) {
    while (clock() < CLOCKS_PER_SEC / 3)
        for (volatile int count = 0; count < 1000000; count++) {}
}

int main(void) {
    burn();
    return 0;
}
