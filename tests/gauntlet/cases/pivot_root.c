// Container runtimes swap the root for an empty one and detach the old.
#include "confine.h"

int main(int argc, char **argv) {
    burn(50);
    if (argc > 1) return 0;
    if (!enter_namespaces(0)) return skip("namespaces are not allowed here");
    MUST(mkdir("root", 0755) == 0 && mount("", "root", "tmpfs", 0, NULL) == 0 && chdir("root") == 0);
    furnish_root(argv[0]);
    if (syscall(SYS_pivot_root, ".", ".") != 0) return skip("this root cannot be moved");
    MUST(umount2(".", MNT_DETACH) == 0 && chdir("/") == 0);
    join(start_thread(burner, 100));
    run_silently((char *[]){"/self", "inside", NULL});
    return pass();
}
