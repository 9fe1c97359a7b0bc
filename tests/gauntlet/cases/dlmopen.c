// A plugin in a namespace of its own has another libc, which nothing is preloaded before.
// companion: plugin.so -shared -fPIC -DPLUGIN
#include "chained_handler.h"

#ifndef PLUGIN
static void *load(const char *path) { return dlmopen(LM_ID_NEWLM, path, RTLD_NOW); }

int main(int argc, char **argv) {
    // The first tick shows that the signal has been taken. It cannot be kept from the plugin.
    int strays = use_plugin(load, argv[0]);
    CHECK(strays <= 1, "the plugin got %d signals that nobody sent", strays);
    _exit(pass());
}
#endif
