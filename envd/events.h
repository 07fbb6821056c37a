/* What envd tells the host unasked: log entries and metrics. Events are dropped while nobody listens. */
#pragma once

#include "common/json.h"
#include "common/log.h"
#include "common/stream.h"

/* Takes the stream, in place of any earlier one. */
void events_attach(struct stream *stream);
/* Says how many links there are, each time that changes. */
void events_note_links(size_t count);
/* Takes `fields`, an object of strings. */
void events_log(enum log_level level, const char *message, json_t *fields);
