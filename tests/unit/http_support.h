/* Playing the other end of an HTTP connection. */
#pragma once

#include "common/http/server.h"
#include "support.h"

/* Serves one end of a socket pair, and returns the other. */
int connect_to(const struct http_service *service);
/* The next thing to arrive is this error, and then the end. Closes the socket. */
void require_refusal(int fd, int status, const char *phrase, const char *message);

/* Sends the pattern from *sent on until the socket stays full, or `total` is reached. */
void send_until_blocked(int fd, size_t *sent, size_t total);
/* Reads up to `total` bytes of the pattern from `to`, while sending the rest of them to `from` unless that is -1. */
void receive_pattern(int to, int from, size_t sent, size_t total);
