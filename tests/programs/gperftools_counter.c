// Works until gperftools' live count of samples has risen by 20, as its own tests do. The address of
// the count follows the profile's name in the state, also before a profile is started.
#include "burn.h"
#include <string.h>

struct ProfilerState {
    int enabled;
    time_t start_time;
    char profile_name[1024];
    int samples_gathered;
};
void ProfilerGetCurrentState(struct ProfilerState *);
int ProfilerStart(const char *);
void ProfilerStop(void);

static volatile int *counter(void) {
    struct ProfilerState state = {0};
    volatile int *address;
    ProfilerGetCurrentState(&state);
    memcpy(&address, state.profile_name + strlen(state.profile_name) + 1, sizeof address);
    return address;
}

int main(void) {
    volatile int *count = counter();
    if (!count || !ProfilerStart("counted.prof") || counter() != count) return 1;
    double start = cpu_ms();
    for (int end = *count + 20; *count < end && cpu_ms() < start + 5000;) burn(1);
    printf("%.0f", cpu_ms() - start);
    ProfilerStop();
}
