// Loads an interpreter late and privately, and runs Python beside a thread that never does.
#include "burn.h"
#include <dlfcn.h>
#include <pthread.h>

static FRAME void *never_python(void *unused) {
    burn(200);
    return unused;
}

int main(int count, char **arguments) {
    void *python = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
    if (!python) return puts(dlerror()), 1;
    ((void (*)(void))dlsym(python, "Py_Initialize"))();
    pthread_t thread;
    pthread_create(&thread, NULL, never_python, NULL);
    int status = ((int (*)(const char *))dlsym(python, "PyRun_SimpleString"))(arguments[2]);
    pthread_join(thread, NULL);
    return status;
}
