/* The client's end of a WebSocket of text messages: wslay, over a connection of libcurl's. After the handshake nothing
 * here blocks. */
#pragma once

#include <poll.h>

#include "server/cli/client.h"

struct wire;

int wire_open(struct client *client, const char *path, struct wire **ret, struct error *err);
void wire_close(struct wire *wire);

void wire_send(struct wire *wire, const char *message);
/* While true, send no more than you must. */
bool wire_congested(const struct wire *wire);
/* Sends and receives what it can. Returns 1 with an allocated message, 0 if it must wait, or -ECONNRESET after the
 * last. */
int wire_receive(struct wire *wire, char **ret);
/* What to wait for after that 0. */
struct pollfd wire_wait(const struct wire *wire);
