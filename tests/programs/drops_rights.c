// Usage: drops_rights HOW. Calls `work` 100 times, gives up some of root's rights, calls it 100
// times more, prints its id and waits to be killed, or for SIGTERM to exit.
#define _GNU_SOURCE
#include <grp.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static volatile int sink;

__attribute__((noinline)) void work(void) { sink++; }

static long drop(const char *how) {
    gid_t group = 4242;
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {0};
    if (!strcmp(how, "user")) return setgroups(1, &group) || setgid(65534) || setuid(65534);
    if (!strcmp(how, "capabilities")) return syscall(SYS_capset, &header, none);
    if (!strcmp(how, "root")) return chroot("jail") || chdir("/");
    long result = SYS_setuid;
    __asm__ volatile("syscall" : "+a"(result) : "D"(65534L) : "rcx", "r11", "memory");
    return result;
}

int main(int argc, char **argv) {
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    sigprocmask(SIG_BLOCK, &term, NULL);
    for (int i = 0; i < 100; i++) work();
    if (drop(argv[1])) return 1;
    for (int i = 0; i < 100; i++) work();
    printf("pid %d\n", getpid());
    fflush(stdout);
    return sigwait(&term, &argc);
}
