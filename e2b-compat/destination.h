/* Which port of which sandbox a request is for. */
#pragma once

#include "e2b-compat/e2b.h"

#define ID_HEADER "E2b-Sandbox-Id"
#define PORT_HEADER "E2b-Sandbox-Port"

struct destination {
    enum {
        NAMED_BY_HOST,
        NAMED_BY_HEADERS,
        NAMED_BY_SIGNATURE /* The id is empty. */
    } named;
    char id[64]; /* As the client wrote it, or its beginning. */
    int port;    /* 0 if what the client wrote is none. */
};

/* Returns false if the request is for no sandbox. */
bool destination_of(const struct http_head *head, const char *domain, bool by_host_only, struct destination *ret);
