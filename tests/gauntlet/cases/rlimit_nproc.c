// A service may have exactly as many threads as it is allowed, and then no new task at all.
#include "confine.h"
#include "crowd.h"

int main(void) {
    if (!become_new_user()) return skip("needs root");
    limit(RLIMIT_NPROC, 17);
    int started = start_crowd(20, 25);
    CHECK(started == 16, "%d threads started where 16 are allowed", started);
    burn(100);
    return pass();
}
