// Usage: vanishing HOW LIBRARY. Loads a library that is built from plugins.c, makes its file
// unreachable, and only then runs it. With `hooked`, its first page is written to as well.
#include "burn.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

int main(int argc, char **argv) {
    int in_memory = !strcmp(argv[1], "memfd");
    int copy = in_memory ? memfd_create("plugin", 0) : open("plugin.so", O_WRONLY | O_CREAT, 0755);
    MUST(sendfile(copy, open(argv[2], O_RDONLY), NULL, 1 << 30) > 0);
    char path[64] = "./plugin.so";
    if (in_memory) snprintf(path, sizeof path, "/proc/self/fd/%d", copy);
    void *library = dlopen(path, RTLD_NOW);
    MUST(library);
    close(copy);
    if (!in_memory) unlink(path);
    void (*run)(void) = (void (*)(void))dlsym(library, "run");
    Dl_info where;
    MUST(dladdr((void *)run, &where));
    volatile char *padding = (char *)where.dli_fbase + 15;
    int is_hooked = !strcmp(argv[1], "hooked");
    if (is_hooked) {
        MUST(!mprotect(where.dli_fbase, 4096, PROT_READ | PROT_WRITE));
        *padding = 1;
        MUST(!mprotect(where.dli_fbase, 4096, PROT_READ));
    }
    run();
    MUST(*padding == is_hooked);
    dlclose(library);

    // Nothing of the library is left mapped.
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) MUST(!strstr(line, "(deleted)") || !strstr(line, "plugin"));
    return 0;
}
