// For each way to wait, the main thread waits in `on_KIND` while another thread or process sleeps in
// `for_KIND`, and then wakes it.
#include "timed.h"
#include <arpa/inet.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>

enum { DELAY_MS = 200 };

static struct {
    atomic_int is_prepared;
    sem_t semaphore;
} *shared;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t written = PTHREAD_RWLOCK_INITIALIZER, read_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t semaphore;
static int piped[2], full[2], polled[2], pair[2], listener, client, accepted, counter, events;
static struct sockaddr_in address = {.sin_family = AF_INET};
static sigset_t signals;
static char block[1 << 16];

static void wait_with(void *(*waker)(void *), int is_process, void (*wait)(void), const char *name) {
    shared->is_prepared = 0;
    pid_t child = is_process ? fork() : -1;
    if (child == 0) waker(NULL), _exit(0);
    pthread_t thread = is_process ? 0 : start_thread(waker, NULL);
    while (!shared->is_prepared) usleep(100);
    double start_ms = now_ms();
    wait();
    print_time(name, DELAY_MS, now_ms() - start_ms);
    if (is_process) waitpid(child, NULL, 0);
    else pthread_join(thread, NULL);
}

// The waker goes on for a while, so that its end explains nothing.
#define KIND(name, prepare, wait, wake)                         \
    static FRAME void on_##name(void) { wait; }                 \
    static FRAME void for_##name(void) { usleep(DELAY_MS * 1000); }\
    static FRAME void *waker_##name(void *unused) {             \
        prepare;                                                \
        shared->is_prepared = 1;                                \
        settle(), for_##name();                                 \
        wake;                                                   \
        return settle(), unused;                                \
    }
#define IN_THREAD(name) wait_with(waker_##name, 0, on_##name, #name)
#define IN_PROCESS(name) wait_with(waker_##name, 1, on_##name, #name)

INLINE void take(int descriptor) { MUST(read(descriptor, block, sizeof block) > 0); }
INLINE void give(int descriptor) { MUST(write(descriptor, &(uint64_t){1}, 8) == 8); }
INLINE int lock_file(void) { return open("locked", O_RDWR | O_CREAT, 0600); }

INLINE int connected(void) {
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);
    MUST(connect(descriptor, (void *)&address, sizeof address) == 0);
    return descriptor;
}

KIND(mutex, pthread_mutex_lock(&mutex), pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex))
KIND(writer, pthread_rwlock_wrlock(&written), pthread_rwlock_rdlock(&written), pthread_rwlock_unlock(&written))
KIND(reader, pthread_rwlock_rdlock(&read_lock), pthread_rwlock_wrlock(&read_lock), pthread_rwlock_unlock(&read_lock))
KIND(semaphore, , sem_wait(&semaphore), sem_post(&semaphore))
KIND(shared_semaphore, , sem_wait(&shared->semaphore), sem_post(&shared->semaphore))
KIND(barrier, , pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier))
KIND(pipe, , take(piped[0]), give(piped[1]))
KIND(full_pipe, MUST(write(full[1], block, sizeof block) > 0), give(full[1]), take(full[0]))
KIND(poll, , poll(&(struct pollfd){polled[0], POLLIN, 0}, 1, 60000), give(polled[1]))
KIND(eventfd, , epoll_wait(events, &(struct epoll_event){0}, 1, -1), give(counter))
KIND(unix_socket, , take(pair[0]), give(pair[1]))
KIND(connection, , accepted = accept(listener, NULL, NULL), client = connected())
KIND(tcp, , take(accepted), give(client))
KIND(file_lock, int file = lock_file(); flock(file, LOCK_EX), flock(lock_file(), LOCK_EX), flock(file, LOCK_UN))
KIND(child, , wait(NULL), _exit(0))
KIND(signal, , sigwaitinfo(&signals, NULL), kill(getppid(), SIGUSR1))

int main(void) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(&semaphore, 0, 0), sem_init(&shared->semaphore, 1, 0);
    sigaddset(&signals, SIGUSR1), sigprocmask(SIG_BLOCK, &signals, NULL);
    pthread_barrier_init(&barrier, NULL, 2);
    MUST(!pipe(piped) && !pipe(full) && !pipe(polled) && !socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    MUST(fcntl(full[1], F_SETPIPE_SZ, sizeof block) == sizeof block);
    counter = eventfd(0, 0), events = epoll_create1(0);
    MUST(!epoll_ctl(events, EPOLL_CTL_ADD, counter, &(struct epoll_event){.events = EPOLLIN}));
    listener = socket(AF_INET, SOCK_STREAM, 0), address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    MUST(!bind(listener, (void *)&address, sizeof address) && !listen(listener, 1));
    MUST(!getsockname(listener, (void *)&address, &(socklen_t){sizeof address}));

    IN_THREAD(mutex), IN_THREAD(writer), IN_THREAD(reader), IN_THREAD(semaphore), IN_THREAD(barrier);
    IN_THREAD(eventfd), IN_THREAD(connection);
    IN_PROCESS(shared_semaphore), IN_PROCESS(pipe), IN_PROCESS(full_pipe), IN_PROCESS(poll);
    IN_PROCESS(unix_socket), IN_PROCESS(tcp), IN_PROCESS(file_lock), IN_PROCESS(child);
    IN_PROCESS(signal);
}
