/* Reads envd's events into a sandbox's journal, at a bounded rate. Loop thread only. */
#pragma once

#include "common/stream.h"
#include "engine/journal.h"

struct events;

/* Takes the stream. */
struct events *events_new(struct stream *stream, struct journal *journal);
void events_free(struct events *events);
