// chronyd and audio servers lock all their memory, which fails if it exceeds their limit.
#include "confine.h"
#include "crowd.h"

int main(void) {
    struct rlimit allowed;
    MUST(getrlimit(RLIMIT_MEMLOCK, &allowed) == 0);
    if (allowed.rlim_max < 8 << 20) return skip("needs 8 MiB of lockable memory");
    become_new_user();
    limit(RLIMIT_MEMLOCK, 8 << 20);
    burn(100);
    CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0, "mlockall: %m");
    int started = start_crowd(16, 160);
    CHECK(started == 16, "only %d of 16 threads could start", started);
    burn(100);
    return pass();
}
