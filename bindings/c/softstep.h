/* softstep's C interface: a program profiles itself, or one of its threads, and labels its work.
 *
 * `softstep library c` prints the path of libsoftstep.so; this header lies beside it. Every
 * function may be called from any thread. Scopes may overlap, also under `softstep record`. */
#ifndef SOFTSTEP_H
#define SOFTSTEP_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An open scope, or 0 for none. */
typedef uint64_t softstep_scope;

enum {
    /* Sample the calling thread alone. Only that thread may flush or stop the scope. */
    SOFTSTEP_THIS_THREAD = 1,
    /* Measure wall time: waiting for a CPU and sleeping, as well as running. */
    SOFTSTEP_WALL = 2,
    /* Sample allocations too. A pprof file then holds those and no time, and a folded file the
     * bytes that are still live. */
    SOFTSTEP_MEMORY = 128,
    /* At most one of these two; without them the file is in softstep's own format. */
    SOFTSTEP_PPROF = 1 << 8,
    SOFTSTEP_FOLDED = 1 << 9
};

/* Starts a profile that will replace `path`, at `rate_hz` samples a second, or 1000 if that is 0.
 * The file is also written if the thread or the process ends first, however it does.
 *
 * Returns 0 and sets errno on failure: EBUSY if 16 scopes are open on the process, or on the
 * thread; ENOTSUP in a program that cannot be sampled; or why `path` cannot be written. */
softstep_scope softstep_start(const char *path, unsigned flags, unsigned rate_hz);

/* Writes the profile so far, and goes on. Returns 0 once the file is complete, or -1 and sets
 * errno: EINVAL if the scope is not open, EIO if the file could not be written, or ETIMEDOUT. */
int softstep_flush(softstep_scope scope);

/* The same, and ends the scope. */
int softstep_stop(softstep_scope scope);

/* Labels the calling thread's samples from now on. A null `value` removes that label, and a null
 * `key` all of them. Returns 0, or -1 and sets errno: E2BIG if the thread's keys and values, each
 * with its NUL, would pass 512 bytes. */
int softstep_set_label(const char *key, const char *value);

#ifdef __cplusplus
}
#endif

#endif
