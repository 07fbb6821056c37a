/* Netlink requests in batches, on libmnl, and sockets in other network namespaces. Blocks, briefly. Any thread. */
#pragma once

#include <libmnl/libmnl.h>

#include "common/error.h"

/* All zeroes is an empty one. What goes into it has a fixed size, which fits. */
struct batch {
    _Alignas(struct nlmsghdr) char buffer[KIB(16)];
    struct nlmsghdr *last;
    unsigned expected;
};

/* Where the next message goes, for those who build its header themselves. */
char *batch_next(struct batch *batch);
/* Begins a request that is to be acknowledged, with a copy of its family's header. */
struct nlmsghdr *batch_add(struct batch *batch, uint16_t type, uint16_t flags, const void *header, size_t size);
/* Returns the first error that the kernel reports. */
int batch_send(struct batch *batch, int fd);

struct nlmsghdr *batch_add_up(struct batch *batch, int device);
/* Returns a device's index in the namespace of any socket. */
int device_find(int fd, const char *name);
/* Before it is up. */
void device_keep_ipv6_off(int fd, int device);

/* Returns a descriptor of this thread's network namespace. It fits netns_run(). */
int netns_open_own(void *unused, struct error *err);
/* Runs a function with this thread in a network namespace, given by its file or by a pidfd; -1 makes a new one. Sockets
 * stay in the namespace that they were made in. */
int netns_run(int namespace, int (*function)(void *data, struct error *err), void *data, struct error *err);
int netns_socket(int namespace, int family, int type, int protocol, struct error *err);
