// A plugin takes SIGURG, and passes each one on to whichever handler it found there.
#pragma once
#include "signals.h"
#include <dlfcn.h>

#ifdef PLUGIN
static struct sigaction before;

static void pass_on(int number) {
    received++;
    if (before.sa_flags & SA_SIGINFO) before.sa_sigaction(number, NULL, NULL);
}

__attribute__((constructor)) static void take_signal(void) {
    sigaction(SIGURG, &(struct sigaction){.sa_handler = pass_on, .sa_flags = SA_RESTART}, &before);
}

int signals_received(void) { return received; }
#else
// Returns how many signals the plugin has had that nobody sent.
static int use_plugin(void *(*load)(const char *), const char *self) {
    on_signal(SIGURG, count_signal, SA_RESTART);
    void *plugin = load(companion(self, "plugin.so"));
    CHECK(plugin, "loading: %s", dlerror());
    int (*in_plugin)(void) = dlsym(plugin, "signals_received");
    burn(200);
    int strays = in_plugin();
    CHECK(!received, "the first handler got %d signals that nobody sent", received);
    MUST(raise(SIGURG) == 0);
    burn(200);
    CHECK(in_plugin() == strays + 1 && received == 1, "one signal arrived %d times, and was passed on %d times",
          in_plugin() - strays, received);
    return strays;
}
#endif
