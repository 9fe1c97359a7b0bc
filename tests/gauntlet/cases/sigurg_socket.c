// telnetd and ftpd learn of out-of-band data through SIGURG.
#include "signals.h"
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    MUST(bind(listener, &address, size) == 0 && listen(listener, 1) == 0);
    MUST(getsockname(listener, &address, &size) == 0 && connect(client, &address, size) == 0);
    MUST(setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0);
    int server = accept(listener, NULL, NULL);
    MUST(fcntl(server, F_SETOWN, getpid()) == 0);
    on_signal(SIGURG, count_signal, SA_RESTART);

    for (int round = 1; round <= 200; round++) {
        char byte;
        MUST(send(client, "!", 1, MSG_OOB) == 1);
        while (recv(server, &byte, 1, MSG_OOB) != 1) sched_yield();
        burn(2);
        CHECK(received == round, "%d urgent bytes gave %d signals", round, received);
    }
    return pass();
}
