// Threads that each work a little and then stay, as a pool's do.
#pragma once
#include "gauntlet.h"
#include <semaphore.h>

static sem_t arrived;

COMMON void *work_and_stay(void *ms) {
    burn((long)ms);
    sem_post(&arrived);
    while (pause() < 0) continue;
    return NULL;
}

// Returns how many could be started.
COMMON int start_crowd(int count, long ms) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 64 << 10);
    sem_init(&arrived, 0, 0);
    int started = 0;
    for (pthread_t thread; started < count; started++)
        if (pthread_create(&thread, &attributes, work_and_stay, (void *)ms) != 0) break;
    for (int i = 0; i < started; i++) RETRY(sem_wait(&arrived));
    return started;
}
