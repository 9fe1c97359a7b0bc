// Spends 200 ms of CPU time on one line and 400 ms on another, and prints what it measured.
#include <stdio.h>
#include <time.h>

static double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static inline __attribute__((always_inline)) unsigned long mix(unsigned long x, unsigned long i) {
    return (x * x + i) % 1000003;
}

__attribute__((noinline)) static unsigned long work(unsigned long x) {
    double start = cpu_ms();
    while (cpu_ms() < start + 200) {
        for (unsigned long i = 0; i < 500000; i++) {
            x = (x * x + i) % 999983; // first
        }
    }
    double middle = cpu_ms();
    while (cpu_ms() < middle + 400) {
        for (unsigned long i = 0; i < 500000; i++) {
            x = mix(x, i); // second
        }
    }
    printf("%f %f\n", middle - start, cpu_ms() - middle);
    return x;
}

int main(int count, char **arguments) { return work(count) > 1000003; }
