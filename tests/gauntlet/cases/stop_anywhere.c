// A job stops whatever its threads are doing, for a shell and for a debugger.
// A thread that waits in a way that only SIGKILL ends, for one that has stopped, never does.
#include "gauntlet.h"
#include <dirent.h>
#include <sys/ptrace.h>

enum { ROUNDS = 200, MOST_THREADS = 256, PATIENCE_S = 20 };

static pid_t job;
static const char *stopper;

static void *start_threads(void *unused) {
    for (;;) join(start_thread(burner, 1));
    return NULL;
}

static void *fail_to_exec(void *unused) {
    for (;;) execl("/", "/", NULL);
    return NULL;
}

static void give_up(int number) {
    kill(job, SIGKILL);
    fail("the job never finished stopping for %s", stopper);
}

static void stop_as_a_shell(void) {
    int status;
    MUST(kill(job, SIGSTOP) == 0 && waitpid(job, &status, WUNTRACED) == job);
    CHECK(WIFSTOPPED(status), "status %#x is not a stop", status);
    MUST(kill(job, SIGCONT) == 0);
}

static void stop_as_a_debugger(void) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", job);
    DIR *tasks = opendir(path);
    MUST(tasks);
    pid_t held[MOST_THREADS];
    int count = 0, statuses[MOST_THREADS];
    for (struct dirent *task; count < MOST_THREADS && (task = readdir(tasks));) {
        pid_t tid = atoi(task->d_name);
        if (tid == 0 || ptrace(PTRACE_SEIZE, tid, 0, 0) != 0) continue;
        ptrace(PTRACE_INTERRUPT, tid, 0, 0);
        held[count++] = tid;
    }
    closedir(tasks);
    CHECK(count > 0, "no thread of the job could be traced: %m");
    for (int i = 0; i < count; i++) MUST(waitpid(held[i], &statuses[i], __WALL) == held[i]);
    for (int i = 0; i < count; i++) {
        if (!WIFSTOPPED(statuses[i])) continue;
        long held_back = statuses[i] >> 16 ? 0 : WSTOPSIG(statuses[i]);
        MUST(ptrace(PTRACE_DETACH, held[i], 0, held_back) == 0);
    }
}

static void stop_often(const char *who, void (*stop)(void)) {
    stopper = who;
    for (int round = 0; round < ROUNDS; round++) {
        alarm(PATIENCE_S);
        usleep(500);
        stop();
    }
}

int main(void) {
    job = must_fork();
    if (job == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        start_thread(start_threads, 0);
        start_thread(fail_to_exec, 0);
        start_thread(fail_to_exec, 0);
        for (;;) pause();
    }
    signal(SIGALRM, give_up);
    stop_often("a shell", stop_as_a_shell);
    stop_often("a debugger", stop_as_a_debugger);
    MUST(kill(job, SIGKILL) == 0);
    reap(job);
    return pass();
}
