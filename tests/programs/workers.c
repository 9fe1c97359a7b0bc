// A parent whose four workers die with it. Each keeps its CPU time so far in the file `ledger`.
#include "burn.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>

enum { WORKERS = 4 };

static FRAME void toil(volatile double *used) {
    for (;; *used = cpu_ms()) spin(500000);
}

int main(void) {
    // The workers inherit the lock, so it is free again once all are dead.
    int ledger = open("ledger", O_RDWR | O_CREAT, 0644);
    MUST(flock(ledger, LOCK_EX) == 0 && ftruncate(ledger, WORKERS * sizeof(double)) == 0);
    double *used = mmap(NULL, WORKERS * sizeof(double), PROT_WRITE, MAP_SHARED, ledger, 0);
    for (int i = 0; i < WORKERS; i++)
        if (fork() == 0) prctl(PR_SET_PDEATHSIG, SIGKILL), toil(used + i);
    dprintf(1, "pid %d\n", getpid());
    return pause();
}
