// Says whether it has a perf event while it passes a byte to and fro, and once it works alone again.
#include "burn.h"

static void say_whether_it_has_an_event(void) {
    char line[512];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) count += strstr(line, "[perf_event]") != NULL;
    fclose(maps);
    printf("%d ", count);
}

static FRAME void passing(int to, int from) {
    char byte = 0;
    FOR_CPU_MS(500)
        for (int i = 0; i < 100; i++) MUST(write(to, &byte, 1) == 1 && read(from, &byte, 1) == 1);
}

static FRAME void working(void) { burn(300); }

int main(void) {
    int there[2], back[2];
    MUST(pipe(there) == 0 && pipe(back) == 0);
    if (fork() == 0) {
        close(there[1]);
        for (char byte; read(there[0], &byte, 1) == 1;) MUST(write(back[1], &byte, 1) == 1);
        return 0;
    }
    passing(there[1], back[0]);
    say_whether_it_has_an_event();
    working();
    say_whether_it_has_an_event();
    close(there[1]);
    return wait(NULL) < 0;
}
