// Works in ways that get past the agent's wrappers. The first argument chooses one.
#include "burn.h"
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static FRAME void *hidden_work(void *ms) {
    burn((long)ms);
    return NULL;
}

static __attribute__((unused)) void in_own_thread(void *(*routine)(void *), long ms) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, routine, (void *)ms) == 0 && pthread_join(thread, NULL) == 0);
}

#if defined(SLOW_START)
static void *(*delayed)(void *);

static void *after_delay(void *argument) {
    usleep(150000);
    return delayed(argument);
}

// Holds a new thread up, as a crowded machine may. It serves for one thread.
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*routine)(void *), void *argument) {
    typeof(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
    delayed = routine;
    return create(thread, attributes, after_delay, argument);
}
#elif defined(PLUGIN)
void in_thread(long ms) { in_own_thread(hidden_work, ms); }

// As in glibc 2.39, by an inner call that no wrapper sees.
int pidfd_spawn(int *handle, const char *path, void *actions, void *attributes, char **arguments, char **variables) {
    typeof(posix_spawn) *spawn = dlsym(RTLD_NEXT, "posix_spawn");
    pid_t pid;
    int error = spawn(&pid, path, actions, attributes, arguments, variables);
    if (error == 0) *handle = syscall(SYS_pidfd_open, pid, 0);
    return error;
}
#else
static sem_t done;

static long raw(long number, long a, const void *b, const void *c, long d) {
    register long r10 __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10) : "rcx", "r11", "memory");
    return number;
}

static void on_timer(union sigval ms) {
    hidden_work(ms.sival_ptr);
    sem_post(&done);
}

static FRAME void nap(union sigval ms) {
    usleep((long)ms.sival_ptr * 1000);
    sem_post(&done);
}

static void in_libcs_thread(void (*work)(union sigval), long ms) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = work};
    event.sigev_value.sival_ptr = (void *)ms;
    timer_t timer;
    MUST(sem_init(&done, 0, 0) == 0 && timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    MUST(timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL) == 0 && sem_wait(&done) == 0);
}

static FRAME void while_masked(long ms) {
    uint64_t all = -1, before;
    raw(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, 8);
    hidden_work((void *)ms);
    raw(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, 8);
}

// It has had ticks before it masks them, and it ends as soon as the pending ones are delivered.
static void *masked_midway(void *ms) {
    burn(100);
    while_masked((long)ms);
    return NULL;
}

static void under_allow_list(long ms) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_clock_gettime, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_exit_group, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    MUST(raw(SYS_seccomp, SECCOMP_SET_MODE_FILTER, NULL, &program, 0) == 0);
    hidden_work((void *)ms);
    _exit(0);
}

// As a browser's zygote does: each child is process 1 of a namespace, in a root with no /proc.
static void in_namespaces(long ms) {
    MUST(unshare(CLONE_NEWUSER) == 0 && chroot(".") == 0);
    for (int child = 0; child < 3; child++) {
        pid_t pid = syscall(SYS_clone, CLONE_NEWPID | SIGCHLD, 0, 0, 0, 0);
        MUST(pid >= 0);
        // They end in turn, and say nothing of it.
        if (pid == 0) hidden_work((void *)(ms * (child + 1))), raw(SYS_exit_group, child, 0, 0, 0);
    }
    while (wait(NULL) > 0) continue;
}

static void spawn_by_descriptor(char **command) {
    int (*spawn)(int *, const char *, void *, void *, char **, char **) = dlsym(RTLD_DEFAULT, "pidfd_spawn");
    int handle;
    siginfo_t info;
    MUST(spawn(&handle, command[0], NULL, NULL, command, (char *[]){NULL}) == 0);
    MUST(waitid(P_PIDFD, handle, &info, WEXITED) == 0);
}

static void *in_pool(void *ms) { return hidden_work(ms); }

int main(int argc, char **argv) {
#define IS(way) (strcmp(argv[1], way) == 0)
    long ms = atol(argv[2]);
    void *plugin = IS("deepbind") ? dlopen(argv[3], RTLD_LAZY | RTLD_DEEPBIND)
                   : IS("dlmopen") ? dlmopen(LM_ID_NEWLM, argv[3], RTLD_NOW)
                                   : NULL;
    pthread_t threads[32];
    if (plugin) {
        ((void (*)(long))dlsym(plugin, "in_thread"))(ms);
        pthread_exit(NULL);
    } else if (IS("handle")) {
        typeof(pthread_create) *create = dlsym(dlopen("libc.so.6", RTLD_NOW), "pthread_create");
        MUST(create(threads, NULL, hidden_work, (void *)ms) == 0 && pthread_join(*threads, NULL) == 0);
    } else if (IS("pool")) {
        for (int i = 0; i < 32; i++) MUST(pthread_create(&threads[i], NULL, in_pool, (void *)(ms / 32)) == 0);
        for (int i = 0; i < 32; i++) pthread_join(threads[i], NULL);
    } else if (IS("timer")) in_libcs_thread(on_timer, ms);
    else if (IS("sleeper")) in_libcs_thread(nap, ms);
    else if (IS("masked")) while_masked(ms), burn(100);
    else if (IS("masked-midway")) masked_midway((void *)ms);
    else if (IS("masked-thread")) in_own_thread(masked_midway, ms), burn(300);
    else if (IS("allow-list")) under_allow_list(ms);
    else if (IS("namespaces")) in_namespaces(ms);
    else if (IS("pidfd")) spawn_by_descriptor(argv + 2);
    else return 99;
    return 0;
}
#endif
