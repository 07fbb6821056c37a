/* Gets values from their sources, off the loop, and caches them if the operator wants that. Loop thread only. */
#pragma once

#include "engine/secret/record.h"
#include "engine/secret/source.h"

struct fetcher;

/* `settings` is the "secrets" section, or NULL. */
struct fetcher *fetcher_new(const json_t *settings);
/* Sets up the backend for a kind of source, which has to be done before one is fetched. */
int fetcher_enable(struct fetcher *fetcher, enum source_kind kind, struct error *err);
/* Finds what that would refuse, and keeps nothing. */
int fetcher_check(const json_t *settings, enum source_kind kind, struct error *err);
bool fetcher_busy(const struct fetcher *fetcher);
void fetcher_free(struct fetcher *fetcher);

/* Either there is a value, for the time of the call, or `code` is EAGAIN for a backend that does not answer and EACCES
 * for one that has no usable value. The details go to the log. */
typedef void fetch_callback(void *data, const char *value, int code);

/* Calls back once, possibly before it returns. */
void fetcher_get(struct fetcher *fetcher, const struct secret_record *secret, const struct source *source,
                 fetch_callback *done, void *data);
/* Wipes what is cached of this version of a secret. */
void fetcher_forget(struct fetcher *fetcher, const struct secret_record *secret);
