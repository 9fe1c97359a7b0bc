/* The interface of gperftools' heap profiler, as softstep's libprofiler.so.0 serves it. A program
 * that was built with gperftools' own header needs no rebuilding. */
#ifndef SOFTSTEP_GPERFTOOLS_HEAP_PROFILER_H
#define SOFTSTEP_GPERFTOOLS_HEAP_PROFILER_H

#ifdef __cplusplus
extern "C" {
#endif

/* Samples allocations from now on, into PREFIX.0001.heap, PREFIX.0002.heap and so on. */
void HeapProfilerStart(const char *prefix);

/* Non-zero between a start and a stop. */
int IsHeapProfilerRunning(void);

/* Ends the profile, and writes no file. */
void HeapProfilerStop(void);

/* Writes the next file now. The reason is not used. */
void HeapProfilerDump(const char *reason);

/* The text that the next file would have. The caller frees it. */
char *GetHeapProfile(void);

#ifdef __cplusplus
}
#endif

#endif
