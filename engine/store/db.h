/* The store's hold on SQLite: transactions, and statements that are prepared once.
 *
 * Errors are sticky: after one, the rest of the transaction does nothing, and db_commit() reports it. */
#pragma once

#include "common/error.h"

struct db;
struct db_rows;

int db_open(const char *path, struct db **ret, struct error *err);
void db_close(struct db *db);

/* Writes what has been committed to a new file, by a connection of its own. */
int db_copy(struct db *db, const char *path, struct error *err);
/* The number that a query gives in a database that nobody has open, or 0. It writes nothing and makes no file. */
int64_t db_peek(const char *path, const char *sql);

/* Takes the connection's lock, which db_commit() gives back. */
void db_begin(struct db *db, bool synced);
int db_commit(struct db *db, struct error *err);
/* Makes the transaction fail. */
void db_fail(struct db *db, int code, const char *message);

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
