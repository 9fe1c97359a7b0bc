// Takes each step in turn. Sizes are in MiB.
//
//   hold:N, drop   Touches that much memory; gives the latest back.
//   spike:N        Both at once.
//   wait           Waits for the file "go-on", and removes it.
//   die            Is killed.
//   fork, spawn    Runs the arguments up to the next "," in a child that is made in that way.
//   exec           Runs the remaining arguments.
#define _GNU_SOURCE
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void *held;
static size_t held_bytes;

static void hold(const char *mebibytes) {
    held_bytes = (size_t)atoi(mebibytes) << 20;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    held = mmap(NULL, held_bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (held == MAP_FAILED) exit(2);
}

// Returns the last word that it has used.
static char **run_child(char **word) {
    char **end = word + 1;
    while (strcmp(*end, ",")) end++;
    *end = NULL;
    pid_t child;
    if (!strcmp(*word, "spawn")) {
        if (posix_spawn(&child, word[1], NULL, NULL, word + 1, environ)) exit(2);
    } else if (!(child = fork())) {
        execv(word[1], word + 1);
        _exit(2);
    }
    waitpid(child, NULL, 0);
    return end;
}

int main(int count, char **words) {
    for (char **word = words + 1; word < words + count; word++) {
        if (!strncmp(*word, "hold:", 5)) {
            hold(*word + 5);
        } else if (!strncmp(*word, "spike:", 6)) {
            hold(*word + 6);
            munmap(held, held_bytes);
        } else if (!strcmp(*word, "drop")) {
            munmap(held, held_bytes);
        } else if (!strcmp(*word, "wait")) {
            while (unlink("go-on")) usleep(5000);
        } else if (!strcmp(*word, "die")) {
            raise(SIGKILL);
        } else if (!strcmp(*word, "exec")) {
            execv(word[1], word + 1);
        } else {
            word = run_child(word);
        }
    }
}
