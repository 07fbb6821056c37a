/* Where the server listens. */
#pragma once

#include <netinet/in.h>

#include "common/error.h"

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
};

/* "127.0.0.1:4780", "[::1]:4780" or "localhost:4780". Port 0 means any free one. */
int address_parse(const char *text, struct address *ret, struct error *err);
bool address_is_loopback(const struct address *address);
/* Returns a listening socket, and fills in the port. */
int address_listen(struct address *address, struct error *err);
/* "host:port" as a client on this machine would dial it. */
char *address_for_clients(const struct address *address);
/* The IP address at the other end of a socket. */
char *address_of_peer(int fd, char text[static INET6_ADDRSTRLEN]);
