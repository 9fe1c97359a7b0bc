// An HTTP server on a port of loopback. One thread accepts, and a pool answers, until `/stop` is asked for.
#include <arpa/inet.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 8, ROOM = 1024, ROUNDS = 50000 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static int queue[ROOM];
static unsigned added, taken;

static void *answer(void *unused) {
    static const char reply[] = "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok";
    for (;;) {
        pthread_mutex_lock(&mutex);
        while (added == taken) pthread_cond_wait(&has_work, &mutex);
        int client = queue[taken++ % ROOM];
        pthread_mutex_unlock(&mutex);

        char request[512] = "";
        if (read(client, request, sizeof request - 1) > 0) {
            for (unsigned long x = 1, round = 0; round < ROUNDS; round++) {
                x = x * x + 1;
                __asm__ volatile("" : "+r"(x));
            }
            if (write(client, reply, sizeof reply - 1) < 0) exit(1);
        }
        close(client);
        if (strstr(request, "/stop")) exit(0);
    }
    return unused;
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    struct sockaddr_in address = {AF_INET, htons(atoi(arguments[1])), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, ROOM / 2)) return 1;
    for (int number = 0; number < THREADS; number++) pthread_create(&(pthread_t){0}, NULL, answer, NULL);
    for (int client; (client = accept(listener, NULL, NULL)) >= 0;) {
        pthread_mutex_lock(&mutex);
        queue[added++ % ROOM] = client;
        pthread_mutex_unlock(&mutex);
        pthread_cond_signal(&has_work);
    }
    return 1;
}
