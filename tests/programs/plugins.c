// Loads each library that it is given, burns time in it, and unloads it. With -DPLUGIN, is one.
#include "burn.h"

#ifdef PLUGIN
static FRAME void PLUGIN(void) { burn(400); }
void run(void) { PLUGIN(); }
#else
#include <dlfcn.h>

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        MUST(library);
        ((void (*)(void))dlsym(library, "run"))();
        dlclose(library);
    }
    return 0;
}
#endif
