#include "engine/audit/audit.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "engine/internal.h"
#include "engine/store/audit.h"

#define GATHER_TIME 250
#define GATHER_COUNT 256
#define UNWRITTEN_MAX 16384 /* While the database does not keep up, or cannot be written. */
#define KEPT_FOR_CHANGES 4096
#define RETRY_DELAY SECONDS(5)
#define PRUNE_DELAY SECONDS(3600)
#define PRUNE_STEP 2000 /* Records in one transaction, which creates have to wait for. */
#define DAY SECONDS(24 * 3600)

struct audit {
    struct store *store;
    struct workers *scribe; /* One thread, so that a read comes after the writes before it. */
    struct timer *timer;
    struct buf gathered; /* Of records. */
    size_t writing;      /* How many records the scribe has. */
    bool failing;
    int64_t lost;
    uint64_t serial;
};

struct batch {
    struct audit *audit;
    struct buf records;
    struct error error;
};

static size_t count_of(const struct buf *records)
{
    return records->size / sizeof(struct audit_record);
}

static int write_records(struct store *store, const struct buf *records, struct error *err)
{
    return store_add_audit(store, (const struct audit_record *)buf_data(records), count_of(records), err);
}

static void write_batch(void *data)
{
    struct batch *batch = data;
    write_records(batch->audit->store, &batch->records, &batch->error);
}

static void on_written(void *data)
{
    cleanup_free struct batch *batch = data;
    struct audit *audit = batch->audit;
    audit->writing -= count_of(&batch->records);
    if (batch->error.code != 0 && !audit->failing)
        log_warn("cannot write the audit log, and will try again: %s", batch->error.message);
    audit->failing = batch->error.code != 0;
    if (audit->failing) {
        buf_append(&audit->gathered, buf_data(&batch->records), batch->records.size);
        timer_start(audit->timer, RETRY_DELAY);
    }
    buf_done(&batch->records);
}

static void flush(void *data)
{
    struct audit *audit = data;
    timer_stop(audit->timer);
    if (audit->gathered.size == 0)
        return;
    struct batch *batch = xzalloc(sizeof(*batch));
    *batch = (struct batch){.audit = audit, .records = audit->gathered};
    audit->gathered = (struct buf){0};
    audit->writing += count_of(&batch->records);
    workers_run(audit->scribe, write_batch, on_written, batch);
}

static char *format_id(uint64_t serial, const char *noise, char id[static ID_SIZE])
{
    snprintf(id, ID_SIZE, "%016" PRIx64 "%.16s", serial, noise);
    return id;
}

char *audit_id_at(int64_t time, char id[static ID_SIZE])
{
    return format_id((uint64_t)MAX(time, 0) << 16, "", id);
}

void audit_add(struct engine *engine, const struct audit_record *record)
{
    struct audit *audit = engine->audit;
    if (engine->options.audit.retention_days == 0)
        return;
    bool is_change = streq(record->kind, AUDIT_CHANGE);
    if (audit->writing + count_of(&audit->gathered) >= UNWRITTEN_MAX - (is_change ? 0 : KEPT_FOR_CHANGES)) {
        if (audit->lost++ % UNWRITTEN_MAX == 0)
            log_error("the audit log is losing records: the database does not take them");
        return;
    }
    struct audit_record added = *record;
    added.at = clock_wall();
    audit->serial = MAX(audit->serial + 1, (uint64_t)added.at << 16);
    format_id(audit->serial, hex_random((char[17]){0}, 17), added.id);
    TEXT_COPY(added.tenant_name, engine_tenant_name(engine, added.tenant));
    buf_append(&audit->gathered, &added, sizeof(added));

    bool urgent = is_change || count_of(&audit->gathered) >= GATHER_COUNT;
    if (!audit->failing)
        timer_hasten(audit->timer, urgent ? 0 : GATHER_TIME);
}

struct reading {
    struct store *store;
    struct audit_query query;
    struct audit_record *records;
    size_t count;
    struct error error;
    audit_callback *done;
    void *data;
};

static void read_records(void *data)
{
    struct reading *reading = data;
    store_list_audit(reading->store, &reading->query, &reading->records, &reading->count, &reading->error);
}

static void on_read(void *data)
{
    cleanup_free struct reading *reading = data;
    reading->done(reading->data, reading->records, reading->count, reading->error.code != 0 ? &reading->error : NULL);
    free(reading->records);
}

void audit_read(struct engine *engine, const struct audit_query *query, audit_callback *done, void *data)
{
    struct reading *reading = xzalloc(sizeof(*reading));
    *reading = (struct reading){.store = engine->store, .query = *query, .done = done, .data = data};
    flush(engine->audit);
    workers_run(engine->audit->scribe, read_records, on_read, reading);
}

int64_t audit_lost(const struct engine *engine)
{
    return engine->audit->lost;
}

void audit_open(struct engine *engine)
{
    struct audit *audit = engine->audit = xzalloc(sizeof(*audit));
    *audit = (struct audit){.store = engine->store, .scribe = workers_new(1), .timer = timer_new(flush, audit)};
}

bool audit_busy(const struct engine *engine)
{
    return workers_busy(engine->audit->scribe);
}

void audit_close(struct engine *engine)
{
    cleanup_free struct audit *audit = TAKE(engine->audit);
    if (!audit)
        return;
    struct error err;
    if (audit->gathered.size > 0 && write_records(audit->store, &audit->gathered, &err) < 0)
        log_error("the audit log lost %zu records: %s", count_of(&audit->gathered), err.message);
    buf_done(&audit->gathered);
    timer_free(audit->timer);
}

struct pruning {
    char before[ID_SIZE];
    int64_t keep;
    bool more;
};

/* With the log turned off, what it holds stays. */
static void *prune_due(struct engine *engine, int64_t *ret_sleep)
{
    const struct audit_options *options = &engine->options.audit;
    *ret_sleep = PRUNE_DELAY;
    if (options->retention_days == 0)
        return NULL;
    struct pruning *pruning = xzalloc(sizeof(*pruning));
    pruning->keep = options->max_records;
    audit_id_at(clock_wall() - options->retention_days * DAY, pruning->before);
    return pruning;
}

static int prune_work(struct engine *engine, void *job, struct error *err)
{
    struct pruning *pruning = job;
    int r = store_prune_audit(engine->store, pruning->before, pruning->keep, PRUNE_STEP, err);
    pruning->more = r > 0;
    return r;
}

static int64_t prune_conclude(struct engine *engine, void *job, const struct error *err)
{
    cleanup_free struct pruning *pruning = job;
    if (err)
        log_warn("cannot drop old audit records: %s", err->message);
    return pruning->more ? 10 : PRUNE_DELAY;
}

const struct chore audit_chore = {SECONDS(1), prune_due, prune_work, prune_conclude};
