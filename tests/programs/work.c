// Does what its arguments say, in order. `exec`, `spawn` and `vfork` take the rest as a command.
#include "burn.h"
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>

static FRAME void alpha(double ms) { burn(ms); }
static FRAME void beta(double ms) { burn(ms); }

static FRAME void *in_named_thread(void *ms) {
    pthread_setname_np(pthread_self(), "helper");
    burn(atof(ms));
    return NULL;
}

static FRAME void in_handler(int number) { burn(number ? 400 : 0); }

// Says whether a tick is sent in this time. The agent does not see a mask that is set without libc.
static FRAME void report_ticks(double ms) {
    unsigned long tick = 1ul << (SIGURG - 1), pending = 0;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &tick, NULL, sizeof tick);
    burn(ms);
    syscall(SYS_rt_sigpending, &pending, sizeof pending);
    syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &tick, NULL, sizeof tick);
    puts(pending & tick ? "ticks" : "no ticks");
}

static FRAME void read_clock(double ms) {
    FOR_CPU_MS(ms)
        for (int i = 0; i < 10000; i++) ms_on(CLOCK_MONOTONIC);
}

static FRAME void read_zeroes(double ms) {
    static char buffer[1 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    FOR_CPU_MS(ms) MUST(read(zero, buffer, sizeof buffer) > 0);
}

// Each wait must run to its end.
static FRAME void nap(double ms, int count) {
    for (; count > 0; count--) burn(1), MUST(poll(NULL, 0, ms) == 0);
}

static FRAME void descend(int levels) {
    if (levels > 1) descend(levels - 1);
    else alpha(400);
}

// Never takes the same path twice, so that its profile is large.
static FRAME void wander(int levels) {
    if (levels == 0) {
        spin(200000);
    } else if (rand() & 64) {
        wander(levels - 1);
        __asm__ volatile("nop"); // keeps the two calls apart
    } else {
        wander(levels - 1);
    }
}

static void become_daemon(void) {
    if (fork() != 0) exit(0);
    setsid();
    alarm(120); // it has left the group that a failed test would kill
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < argc; i++) {
        char step[16] = "", **rest = argv + i + 1;
        const char *value = strchr(argv[i], ':') ? strchr(argv[i], ':') + 1 : "";
        pthread_t thread;
        pid_t pid;
        sscanf(argv[i], "%15[^:]", step);
#define IS(name) (strcmp(step, name) == 0)
        if (IS("alpha")) alpha(atof(value));
        else if (IS("beta")) beta(atof(value));
        else if (IS("clock")) read_clock(atof(value));
        else if (IS("kernel")) read_zeroes(atof(value));
        else if (IS("nap")) nap(atof(value), 1);
        else if (IS("naps")) nap(2, atoi(value));
        else if (IS("truncate")) MUST(truncate(getenv("SOFTSTEP_SPOOL"), atol(value)) == 0);
        else if (IS("descend")) descend(atoi(value));
        else if (IS("handler")) signal(SIGUSR1, in_handler), raise(SIGUSR1);
        else if (IS("wander")) FOR_CPU_MS(atof(value)) wander(400);
        else if (IS("thread")) pthread_create(&thread, NULL, in_named_thread, (void *)value), pthread_join(thread, NULL);
        else if (IS("ticks")) report_ticks(atof(value));
        else if (IS("say")) puts(value);
        else if (IS("pid")) printf("pid %d\n", getpid());
        else if (IS("await")) while (access(value, F_OK) != 0) usleep(5000);
        else if (IS("touch")) fclose(fopen(value, "w"));
        else if (IS("chroot")) MUST(chroot(value) == 0);
        else if (IS("clearenv")) clearenv();
        else if (IS("daemon")) become_daemon();
        else if (IS("exit")) exit(atoi(value));
        else if (IS("_exit")) _exit(atoi(value));
        else if (IS("abort")) abort();
        else if (IS("crash")) *(volatile int *)strtol("0", NULL, 10) = 0;
        else if (IS("raise")) signal(atoi(value), SIG_DFL), raise(atoi(value));
        else if (IS("system")) MUST(system(value) == 0);
        else if (IS("popen")) MUST(pclose(popen(value, "r")) == 0);
        else if (IS("exec")) MUST(execv(rest[0], rest) == 0);
        else if (IS("fork")) {
            if ((pid = fork()) != 0) return reap(pid), 0;
        } else if (IS("spawn")) {
            MUST(posix_spawn(&pid, rest[0], NULL, NULL, rest, environ) == 0);
            return reap(pid), 0;
        } else if (IS("vfork")) {
            if ((pid = vfork()) == 0) execv(rest[0], rest), _exit(99);
            reap(pid);
            exit(0);
        } else return fprintf(stderr, "no such step: %s\n", step), 99;
    }
    return 0;
}
