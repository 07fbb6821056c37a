/* A pool of connections, called lanes. Reads need no transaction of PostgreSQL's, so one begins at the first write.
 *
 * Each lane of a node has a row in the table "writers", which its every commit updates. That serves twice. Deleting a
 * node's rows fences it: nothing that it writes can commit any more, however long it was on its way. And if a
 * connection breaks during a commit, the next one takes the row over, which fences the old one and tells how it went.
 */
#include <arpa/inet.h>
#include <inttypes.h>
#include <libpq-fe.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <xxhash.h>

#include "common/buf.h"
#include "common/clock.h"
#include "common/encoding.h"
#include "engine/id.h"
#include "engine/store/driver.h"

#define PARAMETERS_MAX 64
#define LANE_PATIENCE_SECONDS 5
#define STATEMENT_PATIENCE SECONDS(60)
#define URGENT_PATIENCE SECONDS(3)
#define SCRIPT_PATIENCE SECONDS(3600)
#define RECONNECT_INTERVAL 200
#define OID_BIGINT 20
#define OID_TEXT 25
#define DIVISION_BY_ZERO "22012"

/* A node that is cut off must not keep its locks. */
#define SESSION_SETTINGS                                                                  \
    "SET idle_in_transaction_session_timeout = '5s'; SET client_min_messages = 'error';"  \
    "SET default_transaction_isolation = 'read committed'; SET tcp_keepalives_idle = 30;" \
    "SET tcp_keepalives_interval = 5; SET jit = off"

DEFINE_CLEANUP(PGresult *, PQclear)

struct statement {
    struct db_rows rows;
    char name[24];
    bool prepared; /* On the lane's present connection. */
    int count;
    char *values[PARAMETERS_MAX];
    Oid types[PARAMETERS_MAX];
    PGresult *result;
    int row;
};

struct lane {
    struct db db;
    struct postgres *postgres;
    PGconn *connection;
    int64_t session; /* As its row has it; 0 until it has taken that over. */
    int64_t mark;    /* Of the latest commit that the row knows. */
    enum db_mode mode;
    bool taken, begun;
    int changes;
};

struct postgres {
    struct database database;
    char *url;
    atomic_bool dismissed, given_up;
    char node[ID_SIZE]; /* These two are set before it has other threads. */
    int64_t term;

    pthread_mutex_t lock;
    pthread_cond_t lane_freed;
    int64_t down_until; /* Until then, calls fail at once with `outage`. */
    struct error outage;
    char address[INET6_ADDRSTRLEN];
    size_t count;
    struct lane lanes[]; /* The first is for urgent work. */
};

static int64_t random_number(void)
{
    uint64_t number;
    random_bytes(&number, sizeof(number));
    return (int64_t)(number >> 1) | 1;
}

static void fail(struct lane *lane, int code, const char *message)
{
    if (lane->db.error.code == 0)
        error_format(&lane->db.error, code, false, "database: %.*s", (int)strcspn(message, "\n"), message);
}

static void disconnect(struct lane *lane)
{
    PQfinish(TAKE(lane->connection));
    lane->session = 0;
    lane->begun = false;
    struct db_rows *rows;
    SLIST_FOREACH(rows, &lane->db.statements, link)
        ((struct statement *)rows)->prepared = false;
}

static void fail_as_dismissed(struct lane *lane)
{
    lane->postgres->dismissed = true;
    fail(lane, EAGAIN, "this node is no longer a member of the cluster");
}

/* A full disk is an outage like any other: a deletion that went ahead in spite of it would leave its row for good. */
static void judge(struct lane *lane, const PGresult *result)
{
    static const struct {
        const char *state;
        int code;
    } codes[] = {
        {"23505", EBUSY}, {"08", EAGAIN},    {"25", EAGAIN}, {"40", EAGAIN},
        {"53", EAGAIN},   {"55P03", EAGAIN}, {"57", EAGAIN}, {"", EIO},
    };
    if (PQresultStatus(result) != PGRES_FATAL_ERROR)
        return;
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE) ?: "08";
    size_t i = 0;
    while (!startswith(state, codes[i].state))
        i++;
    if (streq(state, DIVISION_BY_ZERO))
        fail_as_dismissed(lane);
    else if (codes[i].code == EBUSY)
        db_fail(&lane->db, EBUSY, "another request has just taken that name or key");
    else
        fail(lane, codes[i].code, PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY) ?: PQresultErrorMessage(result));
    if (streq(PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED) ?: "FATAL", "FATAL") || streq(state, "25006"))
        disconnect(lane); /* The last: a failover has made this server a standby. */
}

/* libpq would wait for ever for a server that is up and does not answer. */
static bool await_input(struct lane *lane, int64_t deadline)
{
    for (int unsent; (unsent = PQflush(lane->connection)) != 0 || PQisBusy(lane->connection);) {
        struct pollfd socket = {PQsocket(lane->connection), unsent > 0 ? POLLIN | POLLOUT : POLLIN, 0};
        bool late = unsent >= 0 && poll(&socket, 1, clock_left(deadline)) == 0;
        if (unsent < 0 || late || !PQconsumeInput(lane->connection)) {
            fail(lane, EAGAIN, late ? "it does not answer" : PQerrorMessage(lane->connection));
            disconnect(lane);
            return false;
        }
    }
    return true;
}

/* Returns the last result of what was `sent`, or NULL after a failure. */
static PGresult *collect(struct lane *lane, bool sent, int64_t patience)
{
    if (!sent) {
        fail(lane, EAGAIN, PQerrorMessage(lane->connection));
        disconnect(lane);
    }
    int64_t deadline = clock_monotonic() + (lane->mode == DB_URGENT ? URGENT_PATIENCE : patience);
    CLEANUP(PQclear) PGresult *last = NULL;
    for (PGresult *result;
         lane->connection && await_input(lane, deadline) && (result = PQgetResult(lane->connection));) {
        PQclear(last);
        last = result;
        judge(lane, result);
    }
    return lane->db.error.code == 0 ? TAKE(last) : NULL;
}

static PGresult *ask(struct lane *lane, const char *sql, int64_t patience)
{
    return lane->db.error.code == 0 ? collect(lane, PQsendQuery(lane->connection, sql), patience) : NULL;
}

static void note_connection(struct lane *lane)
{
    struct postgres *postgres = lane->postgres;
    struct sockaddr_in6 own = {0};
    getsockname(PQsocket(lane->connection), (struct sockaddr *)&own, &(socklen_t){sizeof(own)});
    const void *address = own.sin6_family == AF_INET ? (void *)&((struct sockaddr_in *)&own)->sin_addr : &own.sin6_addr;
    pthread_mutex_lock(&postgres->lock);
    if (!inet_ntop(own.sin6_family, address, postgres->address, sizeof(postgres->address)))
        TEXT_COPY(postgres->address, "127.0.0.1"); /* By a Unix socket. */
    postgres->outage = lane->db.error;
    postgres->down_until = lane->db.error.code != 0 ? clock_monotonic() + RECONNECT_INTERVAL : 0;
    pthread_mutex_unlock(&postgres->lock);
}

static void connect_lane(struct lane *lane)
{
    /* The URL comes last, and so has the last word. */
    static const char *const keys[] = {
        "connect_timeout",
        "tcp_user_timeout",
        "keepalives_idle",
        "keepalives_interval",
        "target_session_attrs",
        "fallback_application_name",
        "dbname",
        "client_encoding",
        NULL,
    };
    const char *values[] = {"2", "4000", "2", "1", "read-write", "alcove", lane->postgres->url, "UTF8", NULL};
    lane->connection = PQconnectdbParams(keys, values, true);
    if (PQstatus(lane->connection) != CONNECTION_OK || PQsetnonblocking(lane->connection, true) < 0)
        fail(lane, EAGAIN, PQerrorMessage(lane->connection));
    PQclear(ask(lane, SESSION_SETTINGS, STATEMENT_PATIENCE));
    note_connection(lane);
    if (lane->db.error.code != 0)
        disconnect(lane);
}

static void take_row_over(struct lane *lane)
{
    struct postgres *postgres = lane->postgres;
    int64_t session = random_number();
    cleanup_free char *sql = xasprintf("UPDATE writers SET session = %" PRId64
                                       " WHERE node = '%s' AND lane = %td AND term = %" PRId64 " RETURNING mark",
                                       session, postgres->node, lane - postgres->lanes, postgres->term);
    CLEANUP(PQclear) PGresult *result = ask(lane, sql, STATEMENT_PATIENCE);
    if (result && PQntuples(result) == 0) {
        fail_as_dismissed(lane);
    } else if (result) {
        lane->session = session;
        lane->mark = strtoll(PQgetvalue(result, 0, 0), NULL, 10);
    }
}

/* A server says nothing to an idle connection but its farewell. */
static void make_ready(struct lane *lane)
{
    if (lane->connection && poll(&(struct pollfd){PQsocket(lane->connection), POLLIN, 0}, 1, 0) != 0)
        disconnect(lane);
    if (!lane->connection)
        connect_lane(lane);
    if (lane->session == 0 && lane->postgres->term != 0)
        take_row_over(lane);
}

static struct lane *find_free_lane(struct postgres *postgres, enum db_mode mode)
{
    if (mode == DB_URGENT)
        return postgres->lanes;
    for (size_t i = 1; i < postgres->count; i++)
        if (!postgres->lanes[i].taken)
            return &postgres->lanes[i];
    return NULL;
}

static struct db *begin(struct database *database, enum db_mode mode)
{
    static _Thread_local struct lane refused;
    static const struct error busy = {EAGAIN, "database: all connections are busy"};
    struct postgres *postgres = (struct postgres *)database;
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += LANE_PATIENCE_SECONDS;

    struct lane *lane = NULL;
    bool down;
    pthread_mutex_lock(&postgres->lock);
    while (!(down = mode != DB_URGENT && clock_left(postgres->down_until) > 0) &&
           !(lane = find_free_lane(postgres, mode)) &&
           pthread_cond_clockwait(&postgres->lane_freed, &postgres->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    if (lane)
        lane->taken = true;
    else
        refused.db = (struct db){database->driver, down ? postgres->outage : busy, {0}};
    pthread_mutex_unlock(&postgres->lock);
    if (!lane)
        return &refused.db;

    lane->db.error.code = 0;
    lane->mode = mode;
    make_ready(lane);
    return &lane->db;
}

/* Runs it within the transaction, in the same round trip as the beginning of that. */
static void run_within(struct lane *lane, const char *sql, int64_t patience)
{
    const char *opening = lane->mode >= DB_INTERIM ? "BEGIN; SET LOCAL synchronous_commit = off;" : "BEGIN;";
    cleanup_free char *both = xasprintf("%s%s", lane->begun ? "" : opening, sql);
    lane->begun = true;
    PQclear(ask(lane, both, patience));
}

static void learn_outcome(struct lane *lane, int64_t mark)
{
    const struct postgres *postgres = lane->postgres;
    struct error failure = lane->db.error;
    while (lane->session == 0 && !postgres->dismissed && !postgres->given_up) {
        clock_sleep(RECONNECT_INTERVAL);
        lane->db.error.code = 0;
        make_ready(lane);
    }
    lane->db.error = lane->session != 0 && lane->mark == mark ? (struct error){0} : failure;
}

/* Without its row, the division fails and takes the commit with it. */
static void commit(struct lane *lane)
{
    const struct postgres *postgres = lane->postgres;
    if (postgres->term == 0) {
        PQclear(ask(lane, "COMMIT", STATEMENT_PATIENCE));
        return;
    }
    int64_t mark = random_number();
    cleanup_free char *sql = xasprintf("WITH own AS (UPDATE writers SET mark = %" PRId64
                                       " WHERE node = '%s' AND lane = %td AND session = %" PRId64
                                       " RETURNING 1) SELECT 1 / COUNT(*) FROM own; COMMIT",
                                       mark, postgres->node, lane - postgres->lanes, lane->session);
    PQclear(ask(lane, sql, STATEMENT_PATIENCE));
    if (!lane->connection && lane->mode < DB_LOOSE)
        learn_outcome(lane, mark);
}

static int end(struct db *db, struct error *err)
{
    struct lane *lane = (struct lane *)db;
    struct postgres *postgres = lane->postgres;
    if (lane->begun && db->error.code == 0)
        commit(lane);
    int r = db->error.code != 0 ? error_say(err, db->error.code, "%s", db->error.message) : 0;
    if (!postgres)
        return r;
    db->error.code = 0;
    if (lane->connection && PQtransactionStatus(lane->connection) != PQTRANS_IDLE)
        PQclear(ask(lane, "ROLLBACK", URGENT_PATIENCE));

    pthread_mutex_lock(&postgres->lock);
    lane->taken = lane->begun = false;
    pthread_cond_broadcast(&postgres->lane_freed);
    pthread_mutex_unlock(&postgres->lock);
    return r;
}

static void take_lock(struct db *db, const char *kind, const char *name, bool shared)
{
    uint64_t number = XXH3_64bits_withSeed(name, strlen(name), XXH3_64bits(kind, strlen(kind)));
    cleanup_free char *sql =
        xasprintf("SELECT pg_advisory_xact_lock%s(%" PRIu64 ")", shared ? "_shared" : "", number >> 1);
    run_within((struct lane *)db, sql, STATEMENT_PATIENCE);
}

static void run_script(struct db *db, const char *sql)
{
    run_within((struct lane *)db, sql, SCRIPT_PATIENCE);
}

/* The server gets it at its first use, when the types of its arguments are known. */
static struct db_rows *prepare(struct db *db, const char *sql)
{
    struct statement *statement = xzalloc(sizeof(*statement));
    snprintf(statement->name, sizeof(statement->name), "%p", (const void *)sql);
    return &statement->rows;
}

static void bind_value(struct db_rows *rows, int number, Oid type, char *value)
{
    struct statement *statement = (struct statement *)rows;
    if (number > PARAMETERS_MAX)
        abort();
    statement->count = MAX(statement->count, number);
    statement->types[number - 1] = type;
    statement->values[number - 1] = value;
}

/* PostgreSQL refuses what is not UTF-8, and a log or a message that was cut short need not be. */
static void bind_text(struct db *db, struct db_rows *rows, int number, const char *text)
{
    cleanup_buf struct buf valid = {0};
    if (text)
        utf8_repair(&valid, text, strlen(text));
    bind_value(rows, number, OID_TEXT, text ? buf_take_string(&valid) : NULL);
}

static void bind_int(struct db *db, struct db_rows *rows, int number, int64_t value)
{
    bind_value(rows, number, OID_BIGINT, xasprintf("%" PRId64, value));
}

static void execute(struct lane *lane, struct statement *statement)
{
    const char *sql = statement->rows.sql;
    if (!lane->begun && !startswith(sql, "SELECT"))
        run_within(lane, "", STATEMENT_PATIENCE);
    if (lane->db.error.code == 0 && !statement->prepared) {
        bool sent = PQsendPrepare(lane->connection, statement->name, sql, statement->count, statement->types);
        PQclear(collect(lane, sent, STATEMENT_PATIENCE));
        statement->prepared = lane->db.error.code == 0;
    }
    if (lane->db.error.code != 0)
        return;
    bool sent = PQsendQueryPrepared(lane->connection, statement->name, statement->count,
                                    (const char *const *)statement->values, NULL, NULL, 0);
    statement->result = collect(lane, sent, STATEMENT_PATIENCE);
    statement->row = -1;
    lane->changes = statement->result ? (int)strtol(PQcmdTuples(statement->result), NULL, 10) : 0;
}

static bool next_row(struct db *db, struct db_rows *rows)
{
    struct statement *statement = (struct statement *)rows;
    if (!statement->result && db->error.code == 0)
        execute((struct lane *)db, statement);
    if (db->error.code == 0 && ++statement->row < PQntuples(statement->result))
        return true;
    PQclear(TAKE(statement->result));
    for (; statement->count > 0; statement->count--)
        free(TAKE(statement->values[statement->count - 1]));
    return false;
}

static int count_changes(struct db *db)
{
    return ((struct lane *)db)->changes;
}

static const char *read_text(struct db_rows *rows, int column)
{
    const struct statement *statement = (struct statement *)rows;
    return PQgetvalue(statement->result, statement->row, column);
}

static int64_t read_number(struct db_rows *rows, int column)
{
    return strtoll(db_text(rows, column), NULL, 10);
}

static void close_database(struct database *database)
{
    struct postgres *postgres = (struct postgres *)database;
    for (struct lane *lane = postgres->lanes; lane < postgres->lanes + postgres->count; lane++) {
        disconnect(lane);
        for (struct db_rows *rows = SLIST_FIRST(&lane->db.statements), *next; rows; rows = next) {
            next = SLIST_NEXT(rows, link);
            free(rows);
        }
    }
    free(postgres->url);
    free(postgres);
}

static const struct driver driver = {
    .close = close_database,
    .begin = begin,
    .end = end,
    .lock = take_lock,
    .script = run_script,
    .prepare = prepare,
    .bind_text = bind_text,
    .bind_int = bind_int,
    .next = next_row,
    .changes = count_changes,
    .text = read_text,
    .number = read_number,
};

/* libpq's own message may quote the password. */
int postgres_check_url(const char *url, struct error *err)
{
    PQconninfoOption *options = PQconninfoParse(url, NULL);
    PQconninfoFree(options);
    return options ? 0 : error_say(err, EINVAL, "must be a URL such as postgresql://USER:PASSWORD@HOST/DATABASE");
}

struct database *postgres_open(const char *url, size_t connections)
{
    struct postgres *postgres = xzalloc(sizeof(*postgres) + (connections + 1) * sizeof(struct lane));
    postgres->database.driver = &driver;
    postgres->url = xstrdup(url);
    postgres->count = connections + 1;
    pthread_mutex_init(&postgres->lock, NULL);
    pthread_cond_init(&postgres->lane_freed, NULL);
    for (size_t i = 0; i < postgres->count; i++)
        postgres->lanes[i] = (struct lane){.db.driver = &driver, .postgres = postgres};
    return &postgres->database;
}

void postgres_enlist(struct database *database, const char *node, int64_t term)
{
    struct postgres *postgres = (struct postgres *)database;
    TEXT_COPY(postgres->node, node);
    postgres->term = term;
}

bool postgres_is_dismissed(struct database *database)
{
    return ((struct postgres *)database)->dismissed;
}

void postgres_give_up(struct database *database)
{
    ((struct postgres *)database)->given_up = true;
}

void postgres_local_address(struct database *database, char *text, size_t size)
{
    struct postgres *postgres = (struct postgres *)database;
    pthread_mutex_lock(&postgres->lock);
    text_copy(text, size, postgres->address);
    pthread_mutex_unlock(&postgres->lock);
}
