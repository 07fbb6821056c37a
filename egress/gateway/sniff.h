/* Tells from a connection's first bytes what it speaks, and which name it claims. */
#pragma once

#include "common/http/reader.h"
#include "egress/target.h"

enum speech {
    SPEECH_UNCLEAR, /* More bytes will tell. */
    SPEECH_OTHER,
    SPEECH_TLS,
    SPEECH_HTTP /* To an origin: a request to a proxy counts as other. */
};

/* `name` is left empty if none is claimed. */
enum speech sniff(const struct buf *bytes, char name[static HOST_NAME_SIZE]);

/* The name in a request's Host; empty for an address or none. Fails unless every server would read the request as
 * meant for that host. */
int request_host(const struct http_head *head, char name[static HOST_NAME_SIZE]);
