// PHP loads its extensions with RTLD_DEEPBIND, so they find libc's functions before any wrapper.
// companion: plugin.so -shared -fPIC -DPLUGIN
#include "chained_handler.h"

#ifndef PLUGIN
static void *load(const char *path) { return dlopen(path, RTLD_NOW | RTLD_DEEPBIND); }

int main(int argc, char **argv) {
    int strays = use_plugin(load, argv[0]);
    CHECK(strays == 0, "the plugin got %d signals that nobody sent", strays);
    return pass();
}
#endif
