/* Accepts connections on the loop, and waits a little when descriptors run out. */
#pragma once

#include "common/loop.h"

struct listener;
/* Owns the socket, which is non-blocking. */
typedef void accept_callback(void *data, int fd);

/* Takes a listening socket. */
struct listener *listener_new(int fd, accept_callback *on_accept, void *data);
void listener_free(struct listener *listener);
