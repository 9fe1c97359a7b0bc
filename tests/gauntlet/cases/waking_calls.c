// The calls that wake other threads behave the same while one is asleep on their object.
// cflags: -fexceptions
#include "gauntlet.h"
#include <dlfcn.h>
#include <semaphore.h>
#include <sys/auxv.h>
#include <sys/socket.h>

enum { ROUNDS = 8, SETTLE_US = 10000 };

static int ends[2], cleaned;
static sem_t posted;
static pthread_mutex_t *mutex;

static void clean_up(void *unused) { cleaned++; }

static void *read_byte(void *unused) {
    pthread_cleanup_push(clean_up, NULL);
    RETRY(read(ends[0], &(char){0}, 1));
    pthread_cleanup_pop(0);
    return NULL;
}

static void *await_post(void *unused) { return RETRY(sem_wait(&posted)), unused; }

static void wake_both(int number, siginfo_t *info, void *context) {
    errno = EDOM;
    MUST(write(ends[1], "", 1) == 1 && sem_post(&posted) == 0);
    CHECK(errno == EDOM, "a call that succeeded changed errno");
}

// Whoever unlocks last may unmap the mutex at once.
static void *use_last(void *unused) {
    pthread_mutex_lock(mutex);
    pthread_mutex_unlock(mutex);
    munmap(mutex, PAGE);
    return unused;
}

int main(void) {
    MUST(pipe(ends) == 0 && sem_init(&posted, 0, 0) == 0);
    // Room for the kernel's frame and the loader's, above a page that faults.
    size_t bytes = (2 * getauxval(AT_MINSIGSTKSZ) + 2 * PAGE) / PAGE * PAGE;
    char *stack = map(PAGE + bytes, MAP_PRIVATE);
    MUST(!mprotect(stack, PAGE, PROT_NONE) && !sigaltstack(&(stack_t){stack + PAGE, 0, bytes}, NULL));
    on_signal(SIGUSR1, wake_both, SA_ONSTACK);

    for (int round = 0; round < ROUNDS; round++) {
        pthread_t reader = start_thread(read_byte, 0), waiter = start_thread(await_post, 0);
        usleep(SETTLE_US);
        raise(SIGUSR1);
        join(reader), join(waiter);

        reader = start_thread(read_byte, 0);
        usleep(SETTLE_US);
        pthread_cancel(reader);
        CHECK(join(reader) == PTHREAD_CANCELED && cleaned == round + 1, "a read was not unwound");

        pthread_mutex_lock(mutex = map(PAGE, MAP_PRIVATE));
        waiter = start_thread(use_last, 0);
        usleep(SETTLE_US);
        pthread_mutex_unlock(mutex);
        join(waiter);
        burn(60);
    }

    int client = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(connect(client, (void *)stack, 16) == -1 && errno == EFAULT, "connect took a bad address");
    CHECK(close(-1) == -1 && errno == EBADF, "close took a bad descriptor");
    FILE *in_memory = fmemopen(NULL, 8, "w+");
    errno = EDOM;
    CHECK(!fflush(NULL) && !fflush(in_memory) && errno == EDOM, "fflush changed errno");
    CHECK(dlsym(RTLD_DEFAULT, "write") == (void *)write, "write has two addresses");
    return pass();
}
