// Lets a host in another language run Python code, in an interpreter that is loaded at first use.
#include "burn.h"
#include <dlfcn.h>

FRAME int run_python(const char *source) {
    static void *python;
    if (!python) {
        // Python's own extensions, such as ctypes, need its symbols.
        MUST(python = dlopen("libpython3.11.so.1.0", RTLD_NOW | RTLD_GLOBAL));
        ((void (*)(int))dlsym(python, "Py_InitializeEx"))(0);
    }
    return ((int (*)(const char *))dlsym(python, "PyRun_SimpleString"))(source);
}

int Java_PythonHost_runGuest(void) { return run_python("import sys; sys.path.append('.'); import guest; guest.main()"); }
