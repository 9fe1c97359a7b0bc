// A server on loopback with a pool of threads. A request is `ROUTE SLEEP_MS WORK_MS`; it is
// labelled and scoped, and its answer is its latency and how much of that the sleep took. It prints
// its port, and ends after two.
#include "burn.h"
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <softstep.h>

static int listener;
static sem_t answered;

static FRAME void waiting(int ms) { poll(NULL, 0, ms); }
static FRAME void working(int ms) { burn(ms); }

static FRAME void *worker(void *unused) {
    for (char route[32];;) {
        FILE *client = fdopen(accept(listener, NULL, NULL), "r");
        int sleep_ms, work_ms;
        MUST(fscanf(client, "%31s %d %d", route, &sleep_ms, &work_ms) == 3);
        softstep_scope scope = softstep_start(route, SOFTSTEP_THIS_THREAD | SOFTSTEP_WALL, 0);
        MUST(scope && softstep_set_label("route", route) == 0);
        double start = ms_on(CLOCK_MONOTONIC);
        waiting(sleep_ms);
        double waited = ms_on(CLOCK_MONOTONIC) - start;
        working(work_ms);
        double latency = ms_on(CLOCK_MONOTONIC) - start;
        MUST(softstep_set_label(NULL, NULL) == 0 && softstep_stop(scope) == 0);
        dprintf(fileno(client), "%f %f", latency, waited);
        fclose(client), sem_post(&answered);
    }
    return unused;
}

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    pthread_t thread;
    listener = socket(AF_INET, SOCK_STREAM, 0);
    MUST(!bind(listener, (void *)&address, size) && !listen(listener, 8) && !getsockname(listener, (void *)&address, &size));
    sem_init(&answered, 0, 0);
    for (int i = 0; i < 16; i++) pthread_create(&thread, NULL, worker, NULL);
    usleep(500000); // the pool goes cold
    dprintf(1, "port %d\n", ntohs(address.sin_port));
    sem_wait(&answered), sem_wait(&answered);
    return 0;
}
