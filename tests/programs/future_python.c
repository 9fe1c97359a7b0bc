// Exports what a CPython of a later version would, and works for a while in two processes.
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

const unsigned long Py_Version = 0x036300f0;
char _PyRuntime[4096] = "xdebugpy", PyCode_Type[512];

__attribute__((noinline)) void PyEval_EvalFrameEx(void) {
    while (clock() < CLOCKS_PER_SEC / 5) {
        for (volatile int spins = 0; spins < 100000; spins++) {}
    }
}

int main(void) {
    fork();
    PyEval_EvalFrameEx();
    wait(NULL);
}
