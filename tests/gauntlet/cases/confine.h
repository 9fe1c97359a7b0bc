// Becoming another user, and entering other roots and namespaces.
#pragma once
#include "gauntlet.h"
#include <dlfcn.h>
#include <grp.h>
#include <sys/mount.h>
#include <sys/sendfile.h>

COMMON int write_text(const char *path, const char *text) {
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755);
    int written = fd >= 0 && write(fd, text, strlen(text)) > 0;
    close(fd);
    return written;
}

// Enters new namespaces, by way of a user namespace unless we are root.
COMMON int enter_namespaces(int kinds) {
    char uids[32], gids[32];
    snprintf(uids, sizeof uids, "0 %u 1", geteuid());
    snprintf(gids, sizeof gids, "0 %u 1", getegid());
    if (geteuid() != 0 &&
        !(unshare(CLONE_NEWUSER) == 0 && write_text("/proc/self/setgroups", "deny") &&
          write_text("/proc/self/uid_map", uids) && write_text("/proc/self/gid_map", gids)))
        return 0;
    // Private mounts never reach the namespace that we came from.
    return unshare(kinds | CLONE_NEWNS) == 0 && mount("", "/", "", MS_REC | MS_PRIVATE, NULL) == 0;
}

// Becomes a user that owns no other process, since several limits count per user. Needs root.
COMMON int become_new_user(void) {
    uid_t id = 1000000000 + getpid();
    return geteuid() == 0 && setgroups(0, NULL) == 0 && setgid(id) == 0 && setuid(id) == 0;
}

COMMON void limit(int resource, rlim_t value) {
    MUST(setrlimit(resource, &(struct rlimit){value, value}) == 0);
}

// Copies a file to `path` within the current folder.
COMMON void copy_in(const char *from, const char *path) {
    char to[PATH_MAX];
    snprintf(to, sizeof to, ".%s", path);
    for (char *slash = to; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        mkdir(to, 0755);
        *slash = '/';
    }
    int in = open(from, O_RDONLY), out = open(to, O_WRONLY | O_CREAT, 0755);
    MUST(in >= 0 && out >= 0);
    while (sendfile(out, in, NULL, 1 << 30) > 0) continue;
    close(in);
    close(out);
}

// Fills the current folder with this program, as /self, and what it needs to load.
COMMON void furnish_root(const char *self) {
    Dl_info libc;
    MUST(dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &libc));
    copy_in(libc.dli_fname, libc.dli_fname);
    copy_in("/lib64/ld-linux-x86-64.so.2", "/lib64/ld-linux-x86-64.so.2");
    copy_in(self, "/self");
}

// Runs a program, which must succeed and write nothing to its stderr.
COMMON void run_silently(char *const command[]) {
    int ends[2];
    char text[120] = "";
    MUST(pipe(ends) == 0);
    pid_t pid = must_fork();
    if (pid == 0) MUST(dup2(ends[1], 2) == 2 && execv(command[0], command) == 0);
    close(ends[1]);
    CHECK(RETRY(read(ends[0], text, sizeof text - 1)) == 0, "%s wrote: %s", command[0], text);
    close(ends[0]);
    expect_success(pid, command[0]);
}
