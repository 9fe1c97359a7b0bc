// Constructors and destructors allocate while the loader holds its lock, other threads allocate
// meanwhile, and blocks outlive the library that made them.
// companion: plugin.so -shared -fPIC -DPLUGIN
#include "gauntlet.h"
#include <dlfcn.h>

enum { SIZE = 60000 };

#ifdef PLUGIN
static __thread char scratch[8192];
static void (*volatile release)(void *) = free;
static char *own;
char *gift;

__attribute__((constructor)) static void load(void) {
    MUST((own = calloc(1, SIZE)) && (gift = malloc(SIZE)));
    memset(gift, 7 + scratch[0]++ % 1, SIZE);
    spin(200000);
}

__attribute__((destructor)) static void unload(void) {
    MUST(own = realloc(own, 2 * SIZE));
    release(own);
}

void *address_of_free(void) { return release; }
#else
static char *path;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static void *body(void *id) {
    FOR_CPU_MS(150) {
        pthread_mutex_lock(&turn);
        void *plugin = dlopen(path, (long)id % 2 ? RTLD_LAZY : RTLD_NOW);
        CHECK(plugin, "dlopen: %s", dlerror());
        char *gift = *(char **)dlsym(plugin, "gift");
        void *(*address_of_free)(void) = dlsym(plugin, "address_of_free");
        CHECK(address_of_free() == free, "the plugin has another address for free");
        CHECK(dlclose(plugin) == 0, "dlclose: %s", dlerror());
        pthread_mutex_unlock(&turn);
        MUST(gift = realloc(gift, 3 * SIZE));
        CHECK(all_bytes_are(gift, 7, SIZE), "a block was overwritten");
        free(gift);
        spin(200000);
    }
    return NULL;
}

int main(int argc, char **argv) {
    path = companion(argv[0], "plugin.so");
    in_threads(3, body);
    return pass();
}
#endif
