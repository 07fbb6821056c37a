#include "engine/store/sessions.h"

#include "common/clock.h"
#include "engine/store/internal.h"

/* Of a sandbox. A pending session holds its whole command. */
#define SESSIONS_MAX 100000
#define PENDING_MAX 1024

static bool load_one(struct db *db, struct db_rows *rows, struct session_record *ret)
{
    bool found = false;
    for (; db_next(db, rows); found = true)
        table_load(db, &session_table, rows, ret);
    return found;
}

static void load_wanted(struct db *db, struct session_record *session)
{
    static char *query;
    const char *sql =
        table_select(&session_table, "id = $1 AND kind = $2 AND $3 IN ('', tenant) AND $4 IN ('', sandbox)", &query);
    if (!load_one(db, db_query(db, sql, "ssss", session->id, session->kind, session->tenant, session->sandbox),
                  session))
        db_fail(db, ENOENT, "there is no such session");
}

/* Returns false if the key is new. */
static bool renew_earlier(struct db *db, struct session_record *session)
{
    static char *query;
    struct session_record earlier;
    db_lock(db, session->tenant, session->key, false);
    const char *sql = table_select(&session_table, "tenant = $1 AND key = $2", &query);
    if (!load_one(db, db_query(db, sql, "ss", session->tenant, session->key), &earlier))
        return false;
    if (!streq(earlier.fingerprint, session->fingerprint))
        db_fail(db, EEXIST, "this idempotency key was used for a different request");
    if (streq(earlier.state, SESSION_REVOKED) || earlier.expires_at <= session->created_at)
        db_fail(db, EKEYREVOKED, "the session that this idempotency key made was revoked or has expired");

    TEXT_COPY(earlier.token_digest, session->token_digest);
    earlier.token_expires_at = MIN(session->token_expires_at, earlier.expires_at);
    earlier.changed_at = session->created_at;
    session_record_done(session);
    *session = earlier;
    return true;
}

static void give_number(struct db *db, struct session_record *session)
{
    struct db_rows *rows = db_query(db,
                                    "SELECT (SELECT COALESCE(MAX(number), 0) + 1 FROM sessions WHERE sandbox = $1), "
                                    "(SELECT COALESCE(MIN(number), 1) FROM sessions WHERE sandbox = $1), "
                                    "(SELECT COUNT(*) FROM sessions WHERE sandbox = $1 AND state = 'pending')",
                                    "s", session->sandbox);
    while (db_next(db, rows)) {
        session->number = db_int(rows, 0);
        if (session->number - db_int(rows, 1) >= SESSIONS_MAX)
            db_fail(db, EMFILE, "the sandbox has had too many sessions in the last day");
        if (db_int(rows, 2) >= PENDING_MAX)
            db_fail(db, EMFILE, "the sandbox has too many sessions that nobody has attached to: revoke some");
    }
}

int store_put_session(struct store *store, struct session_record *session, const struct error *refusal,
                      struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    bool repeated = renew_earlier(db, session);
    if (!repeated && refusal)
        db_fail(db, refusal->code, refusal->message);
    if (!repeated)
        give_number(db, session);
    table_save(db, &session_table, session);
    int r = db_commit(db, err);
    return r < 0 ? r : repeated;
}

int store_find_session(struct store *store, struct session_record *session, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    load_wanted(db, session);
    return db_commit(db, err);
}

int store_list_sessions(struct store *store, const char *tenant, const char *sandbox, const char *kind, int64_t below,
                        int64_t limit, struct session_record **ret, size_t *ret_count, struct error *err)
{
    static char *query;
    struct db *db = db_begin(store->database, DB_PLAIN);
    const char *sql = table_select(
        &session_table,
        "tenant = $1 AND sandbox = $2 AND kind = COALESCE($3, kind) AND number < $4 ORDER BY number DESC LIMIT $5",
        &query);
    struct db_rows *rows = db_query(db, sql, "sssii", tenant, sandbox, kind, below, limit);
    struct session_record *sessions = xzalloc((size_t)limit * sizeof(*sessions));
    for (*ret_count = 0; db_next(db, rows); ++*ret_count) {
        table_load(db, &session_table, rows, &sessions[*ret_count]);
        json_object_clear(sessions[*ret_count].command);
    }
    *ret = sessions;
    return db_commit(db, err);
}

int store_revoke_session(struct store *store, struct session_record *session, struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    db_run(db,
           "UPDATE sessions SET state = 'revoked', token_digest = '', command = '{}', changed_at = $1 "
           "WHERE id = $2 AND state <> 'revoked'",
           "is", clock_wall(), session->id);
    load_wanted(db, session); /* Its failure undoes that. */
    return db_commit(db, err);
}

int store_claim_session(struct store *store, const char *id, char slot[static SLOT_SIZE], struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    bool first = db_run(db, "UPDATE sessions SET slot = $1 WHERE id = $2 AND slot = ''", "ss", slot, id) > 0;
    slot[0] = '\0';
    for (struct db_rows *rows = db_query(db, "SELECT slot FROM sessions WHERE id = $1", "s", id); db_next(db, rows);)
        text_copy(slot, SLOT_SIZE, db_text(rows, 0));
    int r = db_commit(db, err);
    return r < 0 ? r : first;
}

int store_count_attachment(struct store *store, const char *id, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    db_run(db,
           "UPDATE sessions SET attachments = attachments + 1, command = '{}', changed_at = $1, "
           "state = CASE state WHEN 'pending' THEN 'used' ELSE state END WHERE id = $2",
           "is", clock_wall(), id);
    return db_commit(db, err);
}

int store_close_session(struct store *store, const char *id, const struct error *why, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    if (why->code != 0)
        db_run(db,
               "UPDATE sessions SET state = 'failed', command = '{}', code = $1, failure = $2, changed_at = $3 "
               "WHERE id = $4 AND state = 'pending'",
               "isis", (int64_t)why->code, why->message, clock_wall(), id);
    db_run(db, "UPDATE sessions SET state = 'closed', changed_at = $1 WHERE id = $2 AND state = 'used'", "is",
           clock_wall(), id);
    return db_commit(db, err);
}

int store_prune_sessions(struct store *store, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    db_run(db, "DELETE FROM sessions WHERE expires_at <= $1", "i", clock_wall());
    db_run(db,
           "UPDATE sessions SET state = 'closed', command = '{}' WHERE state = 'pending' AND "
           "sandbox IN (SELECT id FROM sandboxes WHERE state = 'deleted')",
           "");
    return db_commit(db, err);
}
