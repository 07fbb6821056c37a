/* What db.c asks of each kind of database. Each puts these structures at the start of its own. */
#pragma once

#include <sys/queue.h>

#include "engine/store/db.h"

struct database {
    const struct driver *driver;
};

struct db {
    const struct driver *driver;
    struct error error;
    SLIST_HEAD(, db_rows) statements;
};

struct db_rows {
    const struct driver *driver;
    const char *sql;
    SLIST_ENTRY(db_rows) link;
};

/* Only next() and end() are called once a transaction has failed. */
struct driver {
    void (*close)(struct database *database);
    struct db *(*begin)(struct database *database, enum db_mode mode);
    /* Commits or rolls back, and gives the connection back. */
    int (*end)(struct db *db, struct error *err);
    void (*lock)(struct db *db, const char *kind, const char *name, bool shared); /* May be NULL. */
    void (*script)(struct db *db, const char *sql);
    struct db_rows *(*prepare)(struct db *db, const char *sql);
    void (*bind_text)(struct db *db, struct db_rows *rows, int number, const char *text);
    void (*bind_int)(struct db *db, struct db_rows *rows, int number, int64_t value);
    bool (*next)(struct db *db, struct db_rows *rows);
    int (*changes)(struct db *db);                         /* Of the latest statement. */
    const char *(*text)(struct db_rows *rows, int column); /* May return NULL. */
    int64_t (*number)(struct db_rows *rows, int column);
};
