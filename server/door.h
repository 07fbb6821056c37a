/* The front door: owns the port, and routes each request of a connection by its head, before any body is read. */
#pragma once

#include "e2b-compat/e2b.h"
#include "native-api/native.h"
#include "server/certificate.h"

struct door;

/* Takes the listening socket, and lets sandboxes in too. Without a certificate it speaks plain HTTP. */
struct door *door_open(int fd, struct e2b *e2b, struct native *native, struct certificate *certificate,
                       bool behind_proxy);
/* In a cluster: takes the socket that listens for the other nodes. */
int door_open_to_nodes(struct door *door, int fd, struct error *err);
/* Queues the task once requests have ceased, or after a few seconds. It goes on serving meanwhile. */
void door_await_calm(struct door *door, struct task *task);
/* Stops accepting, and refuses further requests on connections that are open. */
void door_close(struct door *door);
