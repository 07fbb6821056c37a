/* The host's streams to one guest's envd. Loop thread only.
 *
 * To park them: channel_expect_park(), then control_park(). To redial: control_open(), then channel_open(). Between
 * the two, streams old and new simply wait. */
#pragma once

#include "common/stream.h"
#include "engine/guest/control.h"

struct channel;

/* Starts parked. It keeps *used_at at the time when a stream for a client last opened or closed. */
struct channel *channel_new(int64_t *used_at);
/* Breaks its streams, which their owners still have to free. */
void channel_free(struct channel *channel);

void channel_open(struct channel *channel, struct guest_ref ref, uint32_t epoch);
void channel_expect_park(struct channel *channel);

/* If envd cannot be reached, the stream breaks. */
struct stream *channel_dial(struct channel *channel, enum envd_kind kind);
/* The streams of that kind that their owners have not freed. */
size_t channel_count(const struct channel *channel, enum envd_kind kind);
