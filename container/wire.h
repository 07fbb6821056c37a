/* What the server and the spawner say to each other. Both come from one build. The spawner is run as
 *
 *     alcove-spawner SERVER STAGE [CRIU's command...]
 *
 * with a socket for requests, and a file that has CRIU's features. */
#pragma once

#include <limits.h>

#include "container/launch.h"

#define REQUEST_FD 3
#define FEATURES_FD 4

enum {
    FD_REPLY,
    FD_TEMPLATE,
    FD_DISK,
    FD_VOLUMES,
    FD_COUNT = FD_VOLUMES + GUEST_VOLUMES_MAX
};

struct request {
    char slot[64];
    char envd[PATH_MAX], memory[PATH_MAX];
    int64_t memory_mib, deadline;
    size_t volume_count;
    char volume_ids[GUEST_VOLUMES_MAX][VOLUME_ID_SIZE];
};

/* A launcher first asks for the link, and then gives its result. A pidfd comes with both. */
struct reply {
    bool wants_link, waits;
    struct error error;
};

int send_message(int socket, const void *data, size_t size, const int *fds, size_t count);
/* Descriptors that did not come are -1. */
int receive_message(int socket, void *data, size_t size, int fds[static FD_COUNT]);
