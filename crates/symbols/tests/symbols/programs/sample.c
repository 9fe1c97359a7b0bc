#include <stdio.h>
#include <stdlib.h>

static inline __attribute__((always_inline)) int inner(int x) { // inner
    return rand() + x; // inner's call
}

static inline __attribute__((always_inline)) int middle(int x) {
    return inner(x) * 3; // middle's call
}

int exported(int x) { return x * x + 7; }

static __attribute__((noinline)) int hidden(int x) { // hidden
    return middle(x) + 1; // hidden's call
}

static __attribute__((cold, noinline)) void complain(int x) { printf("%d\n", x); }

int main(int argc, char **argv) {
    if (argc > 5) {
        complain(argc);
        abort();
    }
    int sum = 0;
    for (int i = 0; i < argc; i++) sum += hidden(i) + argv[i][0];
    return sum == 0;
}
