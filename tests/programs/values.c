// Branches, indirect calls and copies of several sizes, and code that runs during exit.
// With an argument, it does the work again in a child, after which both are killed.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long sink;
char from[600], to[600];

static void add(long n) { sink += n; }
static void subtract(long n) { sink -= n; }
void multiply(long n) { sink *= n; }
void unused(long n) { sink /= n; }
void (*volatile operations[])(long) = {add, add, subtract, multiply, add, unused};

static void at_exit(void) { add(1); }
__attribute__((destructor)) static void last(void) { subtract(1); }

__attribute__((noinline)) void mix(long n) {
    operations[n % 5](n);
    memcpy(to, from, n % 7 ? 8 : n % 600);
    if (n % 3 == 0) sink++;
}

int main(int argc, char **argv) {
    atexit(at_exit);
    for (long n = 0; n < 1000; n++) mix(n);
    if (argc == 1) return 0;
    if (fork() == 0)
        for (long n = 0; n < 1000; n++) mix(n);
    wait(NULL);
    raise(SIGKILL);
}
