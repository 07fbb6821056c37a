/* The store's transactions on sessions. As in store.h, what was read is the caller's to free even on failure. */
#pragma once

#include "engine/session/record.h"

struct store;

/* If the session's key is known, the earlier session takes its place and its token, and this returns 1; or it fails
 * with -EEXIST if the requests differ, and -EKEYREVOKED if that session has ended. Otherwise it fails with `refusal`
 * unless that is NULL, and with -EMFILE if the sandbox has too many. */
int store_put_session(struct store *store, struct session_record *session, const struct error *refusal,
                      struct error *err);
/* These two load the session that has this one's id and kind, and its tenant and sandbox unless those are empty; or
 * they fail with -ENOENT. The second is synced. */
int store_find_session(struct store *store, struct session_record *session, struct error *err);
int store_revoke_session(struct store *store, struct session_record *session, struct error *err);
/* Newest first, from below that number, and without their commands. A NULL kind means any. */
int store_list_sessions(struct store *store, const char *tenant, const char *sandbox, const char *kind, int64_t below,
                        int64_t limit, struct session_record **ret, size_t *ret_count, struct error *err);

/* Gives the session this slot if it has none, and then returns 1. Either way *slot becomes the one that it has. */
int store_claim_session(struct store *store, const char *id, char slot[static SLOT_SIZE], struct error *err);
int store_count_attachment(struct store *store, const char *id, struct error *err);
/* A pending one fails, for that reason; one that was used is closed. */
int store_close_session(struct store *store, const char *id, const struct error *why, struct error *err);

/* Drops those that have expired, and the commands of deleted sandboxes. */
int store_prune_sessions(struct store *store, struct error *err);
