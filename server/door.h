/* The front door: owns the port, and routes each request of a connection by its head, before any body is read. */
#pragma once

#include "e2b-compat/e2b.h"

struct door;

/* Takes the listening socket. */
struct door *door_open(int fd, struct e2b *e2b);
/* Stops accepting, and refuses further requests on connections that are open. */
void door_close(struct door *door);
