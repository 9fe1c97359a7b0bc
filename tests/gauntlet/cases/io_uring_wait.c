// io_uring does its inline work and then waits within one system call, which must not be cut short.
#include "gauntlet.h"
#include <linux/io_uring.h>

int main(void) {
    enum { SIZE = 16 << 20 };
    struct io_uring_params layout = {0};
    int ring = syscall(SYS_io_uring_setup, 2, &layout), zero = open("/dev/zero", O_RDONLY);
    if (ring < 0 || !(layout.features & IORING_FEAT_SINGLE_MMAP)) return skip("needs io_uring");
    int access = PROT_READ | PROT_WRITE;
    char *queues = mmap(NULL, PAGE, access, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *requests = mmap(NULL, PAGE, access, MAP_SHARED, ring, IORING_OFF_SQES);
    MUST(queues != MAP_FAILED && requests != MAP_FAILED);
    atomic_uint *submitted = (void *)(queues + layout.sq_off.tail);
    atomic_uint *completed = (void *)(queues + layout.cq_off.tail);
    atomic_uint *consumed = (void *)(queues + layout.cq_off.head);
    ((unsigned *)(queues + layout.sq_off.array))[1] = 1;
    char *buffer = map(SIZE, MAP_PRIVATE);
    struct __kernel_timespec pause = {0, 1000000};

    for (int round = 0; round < 150; round++) {
        requests[0] = (struct io_uring_sqe){.opcode = IORING_OP_READ, .fd = zero, .addr = (long)buffer, .len = SIZE};
        requests[1] = (struct io_uring_sqe){.opcode = IORING_OP_TIMEOUT, .addr = (long)&pause, .len = 1};
        *submitted += 2;
        burn(1);
        MUST(syscall(SYS_io_uring_enter, ring, 2, 2, IORING_ENTER_GETEVENTS, NULL, 0) == 2);
        // The timeout ends the wait even if the read went to a worker; nothing else may.
        struct io_uring_cqe *results = (void *)(queues + layout.cq_off.cqes);
        int timed_out = 0;
        for (unsigned i = *consumed; i != *completed; i++) timed_out |= results[i % layout.cq_entries].res == -ETIME;
        CHECK(timed_out, "wait %d was cut short", round);
        while (*completed - *consumed < 2) usleep(100);
        *consumed += 2;
    }
    return pass();
}
