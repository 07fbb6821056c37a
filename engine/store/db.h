/* The store's hold on SQLite or PostgreSQL: transactions, and statements that are prepared once.
 *
 * Errors are sticky: after one, the rest of the transaction does nothing, and db_commit() reports it. -EAGAIN means
 * that the database could not be reached, and that nothing was written.
 *
 * SQLite runs one transaction at a time. PostgreSQL runs many, and each statement sees what others have committed by
 * then, so one that checks before it writes must take a lock. */
#pragma once

#include "common/error.h"

struct database;
struct db; /* A transaction. */
struct db_rows;

int sqlite_open(const char *path, struct database **ret, struct error *err);
/* Writes what has been committed to a new file, by a connection of its own. */
int sqlite_copy(struct database *database, const char *path, struct error *err);
/* The number that a query gives in a database that nobody has open, or 0. It writes nothing and makes no file. */
int64_t sqlite_peek(const char *path, const char *sql);

/* Reaches no server. */
int postgres_check_url(const char *url, struct error *err);
/* Connects when needed, with up to that many connections and one for urgent work. */
struct database *postgres_open(const char *url, size_t connections);
/* From now on a write commits only while the table "writers" has this node's rows of that term. */
void postgres_enlist(struct database *database, const char *node, int64_t term);
/* Whether it has found them gone. */
bool postgres_is_dismissed(struct database *database);
/* Makes calls stop waiting for a server that is down. The outcome of a commit may then stay unknown. */
void postgres_give_up(struct database *database);
/* The IP address from which it last reached the server. */
void postgres_local_address(struct database *database, char *text, size_t size);

void database_close(struct database *database);

enum db_mode {
    DB_PLAIN,   /* It survives the death of any server. */
    DB_SYNCED,  /* And a power cut. */
    DB_INTERIM, /* PostgreSQL may lose it in a crash, until a later one has committed. */
    DB_LOOSE,   /* Likewise, and it may have committed although it failed. */
    DB_URGENT   /* Likewise, and it waits behind no other. For one thread. */
};

/* Takes a connection, which db_commit() gives back. */
struct db *db_begin(struct database *database, enum db_mode mode);
int db_commit(struct db *db, struct error *err);
/* Makes the transaction fail. */
void db_fail(struct db *db, int code, const char *message);
/* Holds the lock of that kind and name until the transaction ends. Shared ones exclude only the others. */
void db_lock(struct db *db, const char *kind, const char *name, bool shared);

/* `sql` must be a literal, with $1, $2, ... first used in that order. `types` has a letter for each argument: "s" for
 * a string or NULL, "i" for an int64_t. Returns how many rows changed. */
int db_run(struct db *db, const char *sql, const char *types, ...);
void db_run_script(struct db *db, const char *sql);

/* The same in two steps, for SQL that is not a literal but lives as long. Arguments count from 1. */
struct db_rows *db_prepare(struct db *db, const char *sql);
void db_bind_text(struct db *db, struct db_rows *rows, int number, const char *text);
void db_bind_int(struct db *db, struct db_rows *rows, int number, int64_t value);
int db_execute(struct db *db, struct db_rows *rows);

/* Call db_next() until it is false. */
struct db_rows *db_query(struct db *db, const char *sql, const char *types, ...);
bool db_next(struct db *db, struct db_rows *rows);
const char *db_text(struct db_rows *rows, int column);
int64_t db_int(struct db_rows *rows, int column);
/* These run a query to its end: whether it has a row, and the first column of its last one or 0. */
bool db_any(struct db *db, struct db_rows *rows);
int64_t db_number(struct db *db, struct db_rows *rows);
/* The first column of each row, in a strv. */
char **db_texts(struct db *db, struct db_rows *rows);
