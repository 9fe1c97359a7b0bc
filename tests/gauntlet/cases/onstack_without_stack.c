// Libraries ask for SA_ONSTACK in case there is an alternate stack. With none, their handlers
// have all of the thread's.
#include "signals.h"

static char *volatile handler_frame;

static void use_a_megabyte(int number, siginfo_t *info, void *context) {
    char buffer[1 << 20];
    handler_frame = __builtin_frame_address(0);
    memset(buffer, 0x5a, sizeof buffer);
    burn(5);
    CHECK(all_bytes_are(buffer, 0x5a, sizeof buffer), "the handler's stack was overwritten");
}

static void *take_signal(void *unused) {
    char *here = __builtin_frame_address(0);
    burn(200);
    raise(SIGUSR1);
    CHECK(handler_frame < here && here - handler_frame < 1 << 16, "the handler ran on another stack");
    return NULL;
}

int main(void) {
    on_signal(SIGUSR1, use_a_megabyte, SA_ONSTACK);
    struct sigaction action = action_of(SIGUSR1);
    CHECK(action.sa_flags & SA_ONSTACK && action.sa_sigaction == use_a_megabyte &&
              !sigismember(&action.sa_mask, SIGURG), "the action reads back differently");
    take_signal(NULL);
    join(start_thread(take_signal, 0));
    return pass();
}
