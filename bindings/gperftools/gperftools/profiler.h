/* The interface of gperftools' CPU profiler, as softstep's libprofiler.so.0 serves it. A program
 * that was built with gperftools' own header needs no rebuilding. */
#ifndef SOFTSTEP_GPERFTOOLS_PROFILER_H
#define SOFTSTEP_GPERFTOOLS_PROFILER_H

#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ProfilerOptions {
    /* If set, it is called in a signal handler on the sampled thread, and 0 drops the sample. */
    int (*filter_in_thread)(void *arg);
    void *filter_in_thread_arg;
};

struct ProfilerState {
    int enabled;
    time_t start_time;
    char profile_name[1024];
    int samples_gathered;
};

/* Profiles every thread into `fname`, and each child into `fname_PID`. Returns 0 if a profile is
 * running already or the file cannot be written. */
int ProfilerStart(const char *fname);

/* The same; `options` may be null. */
int ProfilerStartWithOptions(const char *fname, const struct ProfilerOptions *options);

/* Ends this process's profile, if there is one. Its file is complete on return. */
void ProfilerStop(void);

/* Writes a complete file of the samples so far, and goes on. */
void ProfilerFlush(void);

/* 1 while a profile is running. */
int ProfilingIsEnabledForAllThreads(void);

void ProfilerGetCurrentState(struct ProfilerState *state);

/* Stores up to `max_depth` addresses, leaf first, from `skip_count` frames above the caller, and
 * returns how many. It walks through signal frames, and so does not need `uc`. */
int ProfilerGetStackTrace(void **result, int max_depth, int skip_count, const void *uc);

/* These three do nothing. */
void ProfilerRegisterThread(void);
void ProfilerEnable(void);
void ProfilerDisable(void);

#ifdef __cplusplus
}
#endif

#endif
