// Package builders and FTP servers enter a bare root, and work and run programs there.
#include "confine.h"

int main(int argc, char **argv) {
    burn(50);
    if (argc > 1) return 0;
    if (!enter_namespaces(0)) return skip("namespaces are not allowed here");
    furnish_root(argv[0]);
    MUST(chroot(".") == 0 && chdir("/") == 0);
    join(start_thread(burner, 100));
    run_silently((char *[]){"/self", "inside", NULL});
    return pass();
}
