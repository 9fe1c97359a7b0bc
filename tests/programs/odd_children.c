// Usage: odd_children HOW. It and one child each call `work` 100 times.
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int private_data = 1;

__attribute__((noinline)) void work(void) { private_data++; }

__attribute__((noinline)) static void hundred(void) {
    for (int i = 0; i < 100; i++) work();
}

static long fork_behind_libcs_back(void) {
    long result = SYS_fork;
    __asm__ volatile("syscall" : "+a"(result)::"rcx", "r11", "memory");
    return result;
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    hundred();
    if (strstr(how, "namespace") && unshare(CLONE_NEWUSER | CLONE_NEWPID)) return 1;
    long child = strstr(how, "raw")       ? fork_behind_libcs_back()
                 : strstr(how, "vfork")   ? vfork()
                 : strstr(how, "_Fork")   ? _Fork()
                 : strstr(how, "syscall") ? syscall(SYS_fork)
                                          : fork();
    if (child == 0) {
        if (strstr(how, "daemon")) usleep(100000);
        hundred();
        if (strstr(how, "daemon")) sleep(2), hundred();
        if (strstr(how, "crash")) __builtin_trap();
        _exit(0);
    }
    if (strstr(how, "daemon")) return 0;
    waitpid(child, NULL, 0);
    // The counters' pages also hold data, which the child's writes must not reach.
    return private_data != (strstr(how, "vfork") ? 201 : 101) || waitpid(-1, NULL, __WALL | WNOHANG) != -1;
}
