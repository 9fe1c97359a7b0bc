// A step of a build. Given a name and milliseconds it works for that long, and given more it runs
// those words as a command.
#include "timed.h"

int main(int count, char **arguments) {
    if (count > 3) {
        pid_t child = vfork();
        if (child == 0) execv(arguments[1], arguments + 1), _exit(1);
        reap(child);
    } else {
        double took_ms = work_for(atof(arguments[2]));
        print_time(arguments[1], took_ms, took_ms);
    }
}
