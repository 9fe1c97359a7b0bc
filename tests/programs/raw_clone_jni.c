// Work.rawClone: copies the JVM by a system call that libc does not see, and waits for the copy.
#include "burn.h"
#include <signal.h>
#include <sys/syscall.h>

int Java_Work_rawClone(void) {
    long pid = SYS_clone;
    __asm__ volatile("syscall" : "+a"(pid) : "D"((long)SIGCHLD), "S"(0L) : "rcx", "r11", "memory");
    if (pid == 0) _exit(0);
    reap(pid);
    return 0;
}
