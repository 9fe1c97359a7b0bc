// gpg-agent locks its secrets in memory, up to its limit.
#include "confine.h"
#include "crowd.h"

int main(void) {
    enum { BUDGET = 64 << 10 };
    become_new_user();
    limit(RLIMIT_MEMLOCK, BUDGET);
    // Each thread works for many ticks, since a timer never samples the time after its last.
    MUST(start_crowd(32, 80) == 32);
    CHECK(mlock(map(BUDGET, MAP_PRIVATE), BUDGET) == 0, "mlock: %m");
    burn(100);
    return pass();
}
