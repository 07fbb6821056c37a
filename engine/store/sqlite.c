/* One connection, which a transaction has to itself. */
#include <fcntl.h>
#include <pthread.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include "common/buf.h"
#include "common/encoding.h"
#include "engine/store/driver.h"

struct sqlite {
    struct database database;
    struct db db;
    sqlite3 *connection;
    pthread_mutex_t lock;
    bool synced;
};

struct statement {
    struct db_rows rows;
    sqlite3_stmt *prepared;
};

static struct sqlite *sqlite_of(struct db *db)
{
    return (struct sqlite *)((char *)db - offsetof(struct sqlite, db));
}

static sqlite3_stmt *prepared(struct db_rows *rows)
{
    return ((struct statement *)rows)->prepared;
}

static bool check(struct db *db, int result)
{
    if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE)
        return true;
    if (db->error.code == 0)
        error_format(&db->error, result == SQLITE_FULL ? ENOSPC : EIO, false, "database: %s",
                     sqlite3_errmsg(sqlite_of(db)->connection));
    return false;
}

static void run_script(struct db *db, const char *sql)
{
    check(db, sqlite3_exec(sqlite_of(db)->connection, sql, NULL, NULL, NULL));
}

static struct db_rows *prepare(struct db *db, const char *sql)
{
    sqlite3_stmt *made;
    if (!check(db, sqlite3_prepare_v3(sqlite_of(db)->connection, sql, -1, SQLITE_PREPARE_PERSISTENT, &made, NULL)))
        return NULL;
    struct statement *statement = xzalloc(sizeof(*statement));
    statement->prepared = made;
    return &statement->rows;
}

static void bind_text(struct db *db, struct db_rows *rows, int number, const char *text)
{
    check(db, sqlite3_bind_text(prepared(rows), number, text, -1, SQLITE_TRANSIENT));
}

static void bind_int(struct db *db, struct db_rows *rows, int number, int64_t value)
{
    check(db, sqlite3_bind_int64(prepared(rows), number, value));
}

static bool next_row(struct db *db, struct db_rows *rows)
{
    int result = db->error.code == 0 ? sqlite3_step(prepared(rows)) : SQLITE_DONE;
    if (result == SQLITE_ROW)
        return true;
    check(db, result);
    sqlite3_reset(prepared(rows));
    sqlite3_clear_bindings(prepared(rows));
    return false;
}

static int count_changes(struct db *db)
{
    return sqlite3_changes(sqlite_of(db)->connection);
}

static const char *read_text(struct db_rows *rows, int column)
{
    return (const char *)sqlite3_column_text(prepared(rows), column);
}

static int64_t read_number(struct db_rows *rows, int column)
{
    return sqlite3_column_int64(prepared(rows), column);
}

static struct db *begin(struct database *database, enum db_mode mode)
{
    struct sqlite *sqlite = (struct sqlite *)database;
    struct db *db = &sqlite->db;
    bool synced = mode == DB_SYNCED;
    pthread_mutex_lock(&sqlite->lock);
    db->error.code = 0;
    if (synced != sqlite->synced)
        db_run_script(db, synced ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL");
    if (db->error.code == 0)
        sqlite->synced = synced;
    db_run(db, "BEGIN IMMEDIATE", "");
    return db;
}

static int failure_of(const struct db *db, struct error *err)
{
    return db->error.code != 0 ? error_say(err, db->error.code, "%s", db->error.message) : 0;
}

static int end(struct db *db, struct error *err)
{
    db_run(db, "COMMIT", "");
    int r = failure_of(db, err);
    if (r < 0)
        sqlite3_exec(sqlite_of(db)->connection, "ROLLBACK", NULL, NULL, NULL);
    pthread_mutex_unlock(&sqlite_of(db)->lock);
    return r;
}

static void close_database(struct database *database)
{
    struct sqlite *sqlite = (struct sqlite *)database;
    for (struct db_rows *rows = SLIST_FIRST(&sqlite->db.statements), *next; rows; rows = next) {
        next = SLIST_NEXT(rows, link);
        sqlite3_finalize(prepared(rows));
        free(rows);
    }
    sqlite3_close(sqlite->connection);
    free(sqlite);
}

static const struct driver driver = {
    .close = close_database,
    .begin = begin,
    .end = end,
    .script = run_script,
    .prepare = prepare,
    .bind_text = bind_text,
    .bind_int = bind_int,
    .next = next_row,
    .changes = count_changes,
    .text = read_text,
    .number = read_number,
};

/* A failure shows as its first transaction's. */
static struct sqlite *open_file(const char *name, int flags)
{
    struct sqlite *sqlite = xzalloc(sizeof(*sqlite));
    sqlite->database.driver = sqlite->db.driver = &driver;
    pthread_mutex_init(&sqlite->lock, NULL);
    if (check(&sqlite->db, sqlite3_open_v2(name, &sqlite->connection, flags | SQLITE_OPEN_NOMUTEX, NULL)))
        sqlite3_busy_timeout(sqlite->connection, 2000);
    return sqlite;
}

int sqlite_open(const char *path, struct database **ret, struct error *err)
{
    /* It holds tokens. SQLite gives its other files the mode of this one. */
    cleanup_close int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set(err, errno, "open %s", path);
    close_fd(&fd);

    struct sqlite *sqlite = open_file(path, SQLITE_OPEN_READWRITE);
    db_run_script(&sqlite->db, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                               "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON");
    int r = failure_of(&sqlite->db, err);
    if (r < 0) {
        close_database(&sqlite->database);
        return error_wrap(err, r, "%s", path);
    }
    *ret = &sqlite->database;
    return 0;
}

int sqlite_copy(struct database *database, const char *path, struct error *err)
{
    cleanup_close int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set(err, errno, "create %s", path);
    const char *source = sqlite3_db_filename(((struct sqlite *)database)->connection, "main");
    struct sqlite *reader = open_file(source, SQLITE_OPEN_READONLY);
    db_run(&reader->db, "VACUUM INTO $1", "s", path);
    int r = failure_of(&reader->db, err);
    close_database(&reader->database);
    return r;
}

/* Even a reader makes a log and an index of that, unless it is told that the file is immutable; but then it ignores a
 * log that a crash has left. In exclusive mode it keeps the index in memory, and without locks it needs no write access
 * for that. */
int64_t sqlite_peek(const char *path, const char *sql)
{
    cleanup_free char *log = xasprintf("%s-wal", path);
    cleanup_buf struct buf uri = {0};
    struct stat st;
    buf_puts(&uri, "file:");
    url_encode(&uri, path);
    buf_puts(&uri, stat(log, &st) == 0 && st.st_size > 0 ? "?vfs=unix-none" : "?immutable=1");
    struct sqlite *reader = open_file(buf_string(&uri), SQLITE_OPEN_READONLY | SQLITE_OPEN_URI);
    struct db *db = &reader->db;
    if (db->error.code == 0)
        sqlite3_db_config(reader->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    db_run_script(db, "PRAGMA locking_mode = EXCLUSIVE");
    int64_t number = db_number(db, db_query(db, sql, ""));
    close_database(&reader->database);
    return number;
}
