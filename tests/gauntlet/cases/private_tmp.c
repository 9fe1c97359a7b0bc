// systemd's PrivateTmp= and bubblewrap hide the shared folders before they run a service.
#include "confine.h"

int main(void) {
    if (!enter_namespaces(0)) return skip("namespaces are not allowed here");
    const char *hidden[] = {"/dev/shm", "/run", "/var/tmp", "/tmp", "/proc"};
    for (int i = 0; i < COUNT(hidden); i++) {
        MUST(mount("", hidden[i], "tmpfs", 0, NULL) == 0 || errno == ENOENT);
        burn(80);
        run_silently((char *[]){"/bin/sh", "-c", "/bin/true; /bin/true", NULL});
    }
    return pass();
}
