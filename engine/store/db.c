#include "engine/store/db.h"

#include <fcntl.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "common/encoding.h"

struct db_rows {
    const char *sql;
    sqlite3_stmt *statement;
    SLIST_ENTRY(db_rows) link;
};

struct db {
    sqlite3 *connection;
    pthread_mutex_t lock;
    SLIST_HEAD(, db_rows) statements;
    struct error error;
    bool synced;
};

void db_fail(struct db *db, int code, const char *message)
{
    if (db->error.code == 0)
        error_format(&db->error, code, false, "%s", message);
}

static bool check(struct db *db, int result)
{
    if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE)
        return true;
    if (db->error.code == 0)
        error_format(&db->error, result == SQLITE_FULL ? ENOSPC : EIO, false, "database: %s",
                     sqlite3_errmsg(db->connection));
    return false;
}

void db_run_script(struct db *db, const char *sql)
{
    if (db->error.code == 0)
        check(db, sqlite3_exec(db->connection, sql, NULL, NULL, NULL));
}

struct db_rows *db_prepare(struct db *db, const char *sql)
{
    if (db->error.code != 0)
        return NULL;
    struct db_rows *rows;
    SLIST_FOREACH(rows, &db->statements, link)
        if (rows->sql == sql)
            return rows;

    sqlite3_stmt *statement;
    if (!check(db, sqlite3_prepare_v3(db->connection, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, NULL)))
        return NULL;
    rows = xzalloc(sizeof(*rows));
    *rows = (struct db_rows){.sql = sql, .statement = statement};
    SLIST_INSERT_HEAD(&db->statements, rows, link);
    return rows;
}

void db_bind_text(struct db *db, struct db_rows *rows, int number, const char *text)
{
    if (rows)
        check(db, sqlite3_bind_text(rows->statement, number, text, -1, SQLITE_TRANSIENT));
}

void db_bind_int(struct db *db, struct db_rows *rows, int number, int64_t value)
{
    if (rows)
        check(db, sqlite3_bind_int64(rows->statement, number, value));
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
    if (!rows)
        return false;
    int result = db->error.code == 0 ? sqlite3_step(rows->statement) : SQLITE_DONE;
    if (result == SQLITE_ROW)
        return true;
    check(db, result);
    sqlite3_reset(rows->statement);
    sqlite3_clear_bindings(rows->statement);
    return false;
}

int db_execute(struct db *db, struct db_rows *rows)
{
    while (db_next(db, rows))
        continue;
    return db->error.code == 0 ? sqlite3_changes(db->connection) : 0;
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
    const char *text = (const char *)sqlite3_column_text(rows->statement, column);
    return text ? text : "";
}

int64_t db_int(struct db_rows *rows, int column)
{
    return sqlite3_column_int64(rows->statement, column);
}

void db_begin(struct db *db, bool synced)
{
    pthread_mutex_lock(&db->lock);
    db->error.code = 0;
    if (synced != db->synced)
        db_run_script(db, synced ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL");
    if (db->error.code == 0)
        db->synced = synced;
    db_run(db, "BEGIN IMMEDIATE", "");
}

int db_commit(struct db *db, struct error *err)
{
    db_run(db, "COMMIT", "");
    int r = 0;
    if (db->error.code != 0) {
        r = error_say(err, db->error.code, "%s", db->error.message);
        sqlite3_exec(db->connection, "ROLLBACK", NULL, NULL, NULL);
    }
    pthread_mutex_unlock(&db->lock);
    return r;
}

int db_open(const char *path, struct db **ret, struct error *err)
{
    /* It holds tokens. SQLite gives its other files the mode of this one. */
    cleanup_close int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set(err, errno, "open %s", path);
    close_fd(&fd);

    struct db *db = xzalloc(sizeof(*db));
    pthread_mutex_init(&db->lock, NULL);
    if (check(db, sqlite3_open_v2(path, &db->connection, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL)))
        sqlite3_busy_timeout(db->connection, 2000);
    db_run_script(db, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                      "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON");
    if (db->error.code != 0) {
        int r = error_say(err, db->error.code, "%s: %s", path, db->error.message);
        db_close(db);
        return r;
    }
    *ret = db;
    return 0;
}

int db_copy(struct db *db, const char *path, struct error *err)
{
    cleanup_close int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set(err, errno, "create %s", path);
    struct db *reader = xzalloc(sizeof(*reader));
    const char *source = sqlite3_db_filename(db->connection, "main");
    if (check(reader, sqlite3_open_v2(source, &reader->connection, SQLITE_OPEN_READONLY | SQLITE_OPEN_NOMUTEX, NULL)))
        sqlite3_busy_timeout(reader->connection, 2000);
    db_run(reader, "VACUUM INTO $1", "s", path);
    int r = reader->error.code != 0 ? error_say(err, reader->error.code, "%s", reader->error.message) : 0;
    db_close(reader);
    return r;
}

/* Even a reader makes a log and an index of that, unless it is told that the file is immutable; but then it ignores a
 * log that a crash has left. In exclusive mode it keeps the index in memory, and without locks it needs no write access
 * for that. */
int64_t db_peek(const char *path, const char *sql)
{
    cleanup_free char *log = xasprintf("%s-wal", path);
    cleanup_buf struct buf uri = {0};
    struct stat st;
    buf_puts(&uri, "file:");
    url_encode(&uri, path);
    buf_puts(&uri, stat(log, &st) == 0 && st.st_size > 0 ? "?vfs=unix-none" : "?immutable=1");

    struct db *db = xzalloc(sizeof(*db));
    if (check(db, sqlite3_open_v2(buf_string(&uri), &db->connection, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, NULL)))
        sqlite3_db_config(db->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    db_run_script(db, "PRAGMA locking_mode = EXCLUSIVE");
    int64_t number = 0;
    for (struct db_rows *rows = db_query(db, sql, ""); db_next(db, rows);)
        number = db_int(rows, 0);
    db_close(db);
    return number;
}

void db_close(struct db *db)
{
    if (!db)
        return;
    for (struct db_rows *rows = SLIST_FIRST(&db->statements), *next; rows; rows = next) {
        next = SLIST_NEXT(rows, link);
        sqlite3_finalize(rows->statement);
        free(rows);
    }
    sqlite3_close(db->connection);
    free(db);
}
