// Runs a spread of library code with the trap flag set. Each function is bound lazily, so its
// first call goes through the PLT and the loader.
#define _GNU_SOURCE
#include <math.h>
#include <regex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// The flag takes effect one instruction late, so no step lands between the push and the pop.
#define START_STEPPING() __asm__ volatile("pushf; orq $0x100, (%%rsp); popf; nop" ::: "memory", "cc")

// Written out so that the unwind information covers its push.
void stop_stepping(void);
__asm__(".text; stop_stepping: .cfi_startproc; pushf; .cfi_adjust_cfa_offset 8;"
        "andq $~0x100, (%rsp); popf; .cfi_adjust_cfa_offset -8; ret; .cfi_endproc");

static volatile double sink;
static char from[20000], to[20000];

int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

// The kernel clears the flag for a handler. Stepping goes on through the return from the signal.
void on_signal(int number) {
    START_STEPPING();
    sink = strtod("2.5e-7", NULL) + number;
}

static void copy(void) {
    static const size_t sizes[] = {0, 1, 3, 7, 15, 31, 33, 64, 100, 129, 255, 600, 1500, 5000};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        memset(from, 'a', sizes[i]);
        memcpy(to + 1, from, sizes[i]);
        memmove(to + 9, to, sizes[i]);
        memmove(to, to + 9, sizes[i]);
        sink = memcmp(to, from, sizes[i]) + strlen(from) + strcmp(from, to) + !strchr(from, 'b');
    }
}

static void allocate(void) {
    void *blocks[20];
    for (int i = 0; i < 20; i++) blocks[i] = i % 2 ? malloc(8 << i) : calloc(i, 24);
    for (int i = 0; i < 8; i++) blocks[i] = realloc(blocks[i], 300);
    for (int i = 0; i < 20; i++) free(blocks[i]);
}

static void format(void) {
    char text[200];
    int number;
    snprintf(text, sizeof text, "%d %s %p %a", -42, "words", (void *)text, 0.1);
    sink = sscanf(text, "%d", &number);
    regex_t pattern;
    regcomp(&pattern, "(w|x)o+r", REG_EXTENDED);
    sink = regexec(&pattern, text, 0, NULL, 0);
    regfree(&pattern);
    FILE *nowhere = fopen("/dev/null", "w");
    fprintf(nowhere, "%2$10.3f %1$Lg\n", 1.5L, 2.25);
    fclose(nowhere);
}

void run(void) {
    int numbers[40];
    for (int i = 0; i < 40; i++) numbers[i] = i * 17 % 40;
    struct timespec now;
    signal(SIGUSR1, on_signal);

    START_STEPPING();
    qsort(numbers, 40, sizeof *numbers, ascending);
    // A fine clock could retry for ever, if the kernel updates it faster than we step.
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    clock_getres(CLOCK_MONOTONIC, &now);
    sink = sin(time(NULL)) + pow(1.1, 3.3) + log(7);
    copy();
    allocate();
    format();
    tgkill(getpid(), gettid(), SIGUSR1);
    stop_stepping();
}
