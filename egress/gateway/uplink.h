/* The gateway's end of the connection on which it speaks to the server (egress/wire.h). While there is no server, what
 * it has to say waits, within bounds. */
#pragma once

#include "common/json.h"
#include "common/stream.h"

/* Takes the stream, in place of any earlier one. `on_lost` is called when that ends. */
void uplink_attach(struct stream *stream, callback *on_lost);
bool uplink_attached(void);

void uplink_log(const char *sandbox, const char *message, json_t *fields);

struct ask;
/* Either `values` has a string for each placeholder, or there is an HTTP status and a message for the guest. */
typedef void ask_callback(void *data, json_t *values, int status, const char *message);

/* Calls back later, unless it is cancelled first. */
struct ask *uplink_ask(const char *sandbox, const char *host, uint16_t port, json_t *placeholders, ask_callback *done,
                       void *data);
void ask_cancel(struct ask *ask);
