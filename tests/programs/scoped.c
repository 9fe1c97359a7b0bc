// The edges of softstep.h. Its argument says which.
#include "burn.h"
#include <errno.h>
#include <signal.h>
#include <softstep.h>
#include <sys/stat.h>

static FRAME void first(void) { burn(700); }
static FRAME void second(void) { burn(900); }

static void overlap(void) {
    softstep_scope slow = softstep_start("slow", 0, 100);
    first();
    softstep_scope fast = softstep_start("fast", SOFTSTEP_FOLDED, 1000);
    softstep_scope own = softstep_start("own", SOFTSTEP_THIS_THREAD | SOFTSTEP_PPROF, 1000);
    second();
    MUST(softstep_stop(slow) == 0 && softstep_flush(fast) == 0 && access("fast", R_OK) == 0);
    MUST(softstep_stop(own) == 0);
    first();
}

static void refusals(void) {
    MUST(!softstep_start("missing/file", 0, 0) && errno == ENOENT);
    MUST(!softstep_start(".", 0, 0) && errno == EISDIR);
    MUST(!softstep_start("x", SOFTSTEP_PPROF | SOFTSTEP_FOLDED, 0) && errno == EINVAL);
    MUST(softstep_stop(0) < 0 && errno == EINVAL && softstep_flush(12345) < 0);
    MUST(mkdir("gone", 0777) == 0);
    softstep_scope doomed = softstep_start("gone/file", 0, 0);
    MUST(softstep_flush(doomed) == 0 && unlink("gone/file") == 0 && rmdir("gone") == 0);
    MUST(softstep_stop(doomed) < 0 && errno == EIO);
    FILE *notes = fopen("notes", "w+");
    MUST(fputs("mine\n", notes) >= 0 && fflush(notes) == 0);
    MUST(softstep_stop(softstep_start("notes", 0, 0)) < 0 && errno == EIO);
    struct stat found;
    MUST(stat("notes", &found) == 0 && found.st_size == 5);
    for (int i = 0; i < 16; i++) MUST(softstep_start("/dev/null", 0, 0));
    MUST(!softstep_start("/dev/null", 0, 0) && errno == EBUSY);
}

static void note_child(int number) { _exit(number); }

// The recorder that the library starts is nobody's child, and takes no descriptor.
static void unnoticed(void) {
    signal(SIGCHLD, note_child);
    int lowest = dup(0);
    close(lowest);
    MUST(softstep_stop(softstep_start("file", 0, 0)) == 0);
    MUST(waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD && dup(0) == lowest);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[argc - 1], "overlap")) overlap();
    if (!strcmp(argv[argc - 1], "refusals")) refusals();
    if (!strcmp(argv[argc - 1], "unnoticed")) unnoticed();
    if (!strcmp(argv[argc - 1], "forbidden")) MUST(!softstep_start("roots/file", 0, 0) && errno == EACCES && softstep_start("mine", 0, 0));
    return 0;
}
