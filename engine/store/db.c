#include <stdarg.h>

#include "engine/store/driver.h"

void database_close(struct database *database)
{
    if (database)
        database->driver->close(database);
}

struct db *db_begin(struct database *database, enum db_mode mode)
{
    return database->driver->begin(database, mode);
}

int db_commit(struct db *db, struct error *err)
{
    return db->driver->end(db, err);
}

void db_fail(struct db *db, int code, const char *message)
{
    if (db->error.code == 0)
        error_format(&db->error, code, false, "%s", message);
}

void db_lock(struct db *db, const char *kind, const char *name, bool shared)
{
    if (db->error.code == 0 && db->driver->lock)
        db->driver->lock(db, kind, name, shared);
}

void db_run_script(struct db *db, const char *sql)
{
    if (db->error.code == 0)
        db->driver->script(db, sql);
}

struct db_rows *db_prepare(struct db *db, const char *sql)
{
    if (db->error.code != 0)
        return NULL;
    struct db_rows *rows;
    SLIST_FOREACH(rows, &db->statements, link)
        if (rows->sql == sql)
            return rows;
    rows = db->driver->prepare(db, sql);
    if (rows) {
        *rows = (struct db_rows){.driver = db->driver, .sql = sql};
        SLIST_INSERT_HEAD(&db->statements, rows, link);
    }
    return rows;
}

void db_bind_text(struct db *db, struct db_rows *rows, int number, const char *text)
{
    if (rows && db->error.code == 0)
        db->driver->bind_text(db, rows, number, text);
}

void db_bind_int(struct db *db, struct db_rows *rows, int number, int64_t value)
{
    if (rows && db->error.code == 0)
        db->driver->bind_int(db, rows, number, value);
}

static struct db_rows *bind(struct db *db, const char *sql, const char *types, va_list arguments)
{
    struct db_rows *rows = db_prepare(db, sql);
    for (int i = 0; types[i]; i++) {
        if (types[i] == 's')
            db_bind_text(db, rows, i + 1, va_arg(arguments, const char *));
        else
            db_bind_int(db, rows, i + 1, va_arg(arguments, int64_t));
    }
    return rows;
}

struct db_rows *db_query(struct db *db, const char *sql, const char *types, ...)
{
    va_list arguments;
    va_start(arguments, types);
    struct db_rows *rows = bind(db, sql, types, arguments);
    va_end(arguments);
    return rows;
}

bool db_next(struct db *db, struct db_rows *rows)
{
    return rows && db->driver->next(db, rows);
}

int db_execute(struct db *db, struct db_rows *rows)
{
    db_any(db, rows);
    return db->error.code == 0 ? db->driver->changes(db) : 0;
}

int db_run(struct db *db, const char *sql, const char *types, ...)
{
    va_list arguments;
    va_start(arguments, types);
    struct db_rows *rows = bind(db, sql, types, arguments);
    va_end(arguments);
    return db_execute(db, rows);
}

const char *db_text(struct db_rows *rows, int column)
{
    return rows->driver->text(rows, column) ?: "";
}

int64_t db_int(struct db_rows *rows, int column)
{
    return rows->driver->number(rows, column);
}

bool db_any(struct db *db, struct db_rows *rows)
{
    bool found = false;
    while (db_next(db, rows))
        found = true;
    return found;
}

int64_t db_number(struct db *db, struct db_rows *rows)
{
    int64_t number = 0;
    while (db_next(db, rows))
        number = db_int(rows, 0);
    return number;
}

char **db_texts(struct db *db, struct db_rows *rows)
{
    char **texts = xzalloc(sizeof(*texts));
    for (size_t count = 0; db_next(db, rows); texts[++count] = NULL) {
        texts = xrealloc(texts, (count + 2) * sizeof(*texts));
        texts[count] = xstrdup(db_text(rows, 0));
    }
    return texts;
}
