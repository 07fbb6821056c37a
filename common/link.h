/* A stream that outlives its socket. Either end can be parked, which closes the socket, and later be given a new one;
 * the owners see only a delay.
 *
 * On the wire, each frame is three big-endian 32-bit words and a payload:
 *
 *     flags and size   bit 31: no data follows this frame; bit 30, with it: because of an error, which breaks the link;
 *                      the low 24 bits: the size of the payload
 *     offset           where the payload starts in the sender's stream, modulo 2^32
 *     consumed         how much of the other direction the sender's owner has taken, modulo 2^32
 *
 * A sender keeps data until it is reported consumed, and sends at most STREAM_WINDOW beyond that. On a new socket it
 * starts again from there, and the receiver skips what it has. So parking drains nothing, and waits for no reader
 * however slow. And since a receiver always has room, a hang-up never waits behind data. */
#pragma once

#include "common/stream.h"

struct link;

/* Starts parked. `on_free`, which may be NULL, is called when the owner frees the stream. */
struct link *link_new(callback *on_free, void *data);
struct stream *link_stream(struct link *link);

/* Takes a connected socket, in place of any earlier one. Should it close, the stream breaks. */
void link_attach(struct link *link, int fd);
/* Says that the socket just attached begins with that many bytes that are not the link's. */
void link_skip(struct link *link, size_t size);
void link_park(struct link *link);
/* Says that the other end is about to park: when the present socket closes, this end parks too. */
void link_expect_park(struct link *link);
bool link_parked(const struct link *link);

/* Ends the stream as if its socket had failed. */
void link_break(struct link *link);
