// A step of a build. It works for the milliseconds in its second argument, under the name in its first.
#include "timed.h"

int main(int count, char **arguments) {
    MUST(count == 3);
    double took_ms = work_for(atof(arguments[2]));
    print_time(arguments[1], took_ms, took_ms);
}
