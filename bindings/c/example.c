// Two overlapping requests, each labelled and profiled into a file of its own.
//
//   dir=$(dirname "$(softstep library c)")
//   cc -pthread -I"$dir" example.c -L"$dir" -Wl,-rpath,"$dir" -lsoftstep -o example
//   ./example && softstep report checkout.softstep
#include <pthread.h>
#include <softstep.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

struct request {
    const char *route, *file;
    int database_ms;
    long rounds;
};

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

__attribute__((noinline)) static void ask_database(int ms) { usleep(ms * 1000); }

__attribute__((noinline)) static void render(long rounds) {
    for (volatile long round = 0; round < rounds; round++) continue;
}

static void *serve(void *argument) {
    const struct request *request = argument;
    softstep_scope scope = softstep_start(request->file, SOFTSTEP_THIS_THREAD | SOFTSTEP_WALL, 0);
    if (!scope) perror(request->file), exit(1);

    softstep_set_label("route", request->route);
    double start_ms = now_ms();
    ask_database(request->database_ms);
    render(request->rounds);
    double latency_ms = now_ms() - start_ms;
    softstep_set_label("route", NULL);

    if (softstep_stop(scope) != 0) perror(request->file), exit(1);
    printf("%s %.1f\n", request->route, latency_ms);
    return NULL;
}

int main(void) {
    struct request requests[] = {{"/cart", "cart.softstep", 200, 400000000},
                                 {"/checkout", "checkout.softstep", 500, 100000000}};
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, serve, &requests[i]);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    return 0;
}
