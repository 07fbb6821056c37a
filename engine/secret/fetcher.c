/* A secret has one read under way at most, and each backend has threads of its own. So a guest cannot flood a backend,
 * and one that is slow holds up only those who wait for it.
 *
 * Whoever asks during a read waits for the next one, since the backend may have answered before a revocation that the
 * asker has already seen. */
#include "engine/secret/fetcher.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/worker.h"
#include "engine/secret/backend.h"

#define READ_TIMEOUT SECONDS(4)
#define GRACE 500 /* For a backend to report its own timeout, which says more. */
#define THREADS_PER_BACKEND 32
#define COMPLAINT_INTERVAL SECONDS(60)

static const struct secret_backend *const backends[SOURCE_KINDS] = {
    [SOURCE_FILE] = &file_backend,
    [SOURCE_ENV] = &env_backend,
    [SOURCE_VAULT] = &vault_backend,
    [SOURCE_AWS] = &aws_backend,
};

struct waiter {
    fetch_callback *done;
    void *data;
};

/* One version of a secret, for as long as it is being read, is cached, or has lately been complained of. */
struct entry {
    struct fetcher *fetcher;
    char id[ID_SIZE], name[NAME_SIZE];
    int64_t version;
    struct source source;
    struct buf waiting, next; /* Of struct waiter: for this read, and for the one after it. */
    int64_t started_at, complained_at;
    bool reading;
    struct timer *timer; /* Ends the wait for a read, or else the entry. */

    /* The worker's during a read. */
    char *value;
    int result;
    struct error error;
    TAILQ_ENTRY(entry) link;
};

struct fetcher {
    json_t *settings;
    int64_t cache_time;
    struct {
        void *state;
        struct workers *workers; /* NULL until it is enabled. */
    } enabled[SOURCE_KINDS];
    TAILQ_HEAD(, entry) entries;
};

struct fetcher *fetcher_new(const json_t *settings)
{
    struct fetcher *fetcher = xzalloc(sizeof(*fetcher));
    fetcher->settings = json_incref((json_t *)settings);
    fetcher->cache_time = SECONDS(json_integer_value(json_object_get(settings, "cache_seconds")));
    TAILQ_INIT(&fetcher->entries);
    return fetcher;
}

int fetcher_enable(struct fetcher *fetcher, enum source_kind kind, struct error *err)
{
    if (fetcher->enabled[kind].workers)
        return 0;
    int r = backends[kind]->open ? backends[kind]->open(fetcher->settings, &fetcher->enabled[kind].state, err) : 0;
    if (r >= 0)
        fetcher->enabled[kind].workers = workers_new(THREADS_PER_BACKEND);
    return r;
}

int fetcher_check(const json_t *settings, enum source_kind kind, struct error *err)
{
    void *state = NULL;
    int r = backends[kind]->open ? backends[kind]->open(settings, &state, err) : 0;
    if (state)
        backends[kind]->close(state);
    return r;
}

bool fetcher_busy(const struct fetcher *fetcher)
{
    for (int kind = 0; kind < SOURCE_KINDS; kind++)
        if (fetcher->enabled[kind].workers && workers_busy(fetcher->enabled[kind].workers))
            return true;
    return false;
}

static void entry_free(struct entry *entry)
{
    TAILQ_REMOVE(&entry->fetcher->entries, entry, link);
    timer_free(entry->timer);
    wipe_text(entry->value);
    free(entry);
}

void fetcher_free(struct fetcher *fetcher)
{
    if (!fetcher)
        return;
    for (struct entry *entry = TAILQ_FIRST(&fetcher->entries), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        entry_free(entry);
    }
    for (int kind = 0; kind < SOURCE_KINDS; kind++)
        if (fetcher->enabled[kind].state)
            backends[kind]->close(fetcher->enabled[kind].state);
    json_decref(fetcher->settings);
    free(fetcher);
}

static void read_value(void *data)
{
    struct entry *entry = data;
    enum source_kind kind = entry->source.kind;
    entry->result = backends[kind]->read(entry->fetcher->enabled[kind].state, &entry->source,
                                         entry->started_at + READ_TIMEOUT, &entry->value, &entry->error);
    cleanup_wiped_json json_t *text = entry->result < 0 ? NULL : json_string(entry->value);
    if (entry->result >= 0 && (!text || json_string_length(text) > SECRET_VALUE_MAX)) {
        entry->result = error_say(&entry->error, EINVAL, "the value is not UTF-8 of at most 64 KiB");
        wipe_text(TAKE(entry->value));
    }
}

static callback on_read;

static void start_read(struct entry *entry)
{
    entry->reading = true;
    timer_start(entry->timer, READ_TIMEOUT + GRACE);
    wipe_text(TAKE(entry->value));
    entry->waiting = entry->next;
    entry->next = (struct buf){0};
    entry->started_at = clock_monotonic();
    workers_run(entry->fetcher->enabled[entry->source.kind].workers, read_value, on_read, entry);
}

/* How much longer the latest read may serve those who did not ask for it. */
static int64_t freshness(const struct entry *entry)
{
    return entry->value ? clock_left(entry->started_at + entry->fetcher->cache_time) : 0;
}

/* Guests decide how often this happens, so they must not decide how long the log gets. */
static void complain(struct entry *entry, const char *problem)
{
    if (entry->complained_at > 0 && clock_left(entry->complained_at + COMPLAINT_INTERVAL) > 0)
        return;
    entry->complained_at = clock_monotonic();
    log_warn("secret '%s': read %s: %s", entry->name, entry->source.place, problem);
}

static struct buf take_waiters(struct entry *entry, bool next_too)
{
    struct buf taken = entry->waiting;
    entry->waiting = (struct buf){0};
    if (next_too) {
        buf_append(&taken, buf_data(&entry->next), entry->next.size);
        buf_done(&entry->next);
    }
    return taken;
}

static void answer(struct buf served, const char *value, int code)
{
    const struct waiter *waiters = (const void *)buf_data(&served);
    for (size_t i = 0; i < served.size / sizeof(*waiters); i++)
        waiters[i].done(waiters[i].data, value, code);
    buf_done(&served);
}

static void on_read(void *data)
{
    struct entry *entry = data;
    entry->reading = false;
    int code = entry->result >= 0 ? 0 : entry->result == -EAGAIN ? EAGAIN : EACCES;
    if (code != 0)
        complain(entry, entry->error.message);

    /* The entry is settled first, since a callback may ask again. Nobody waits twice for a backend that is down. */
    cleanup_wiped_text char *value = xstrdup(entry->value);
    int64_t fresh = freshness(entry);
    struct buf served = take_waiters(entry, fresh > 0 || code == EAGAIN);
    if (entry->next.size > 0)
        start_read(entry);
    else if (fresh > 0 || code != 0)
        timer_start(entry->timer, code != 0 ? COMPLAINT_INTERVAL : fresh);
    else
        entry_free(entry);
    answer(served, value, code);
}

/* A hung network filesystem or resolver keeps a worker past any deadline. */
static void on_timer(void *data)
{
    struct entry *entry = data;
    if (!entry->reading) {
        entry_free(entry);
        return;
    }
    complain(entry, "no answer");
    answer(take_waiters(entry, true), NULL, EAGAIN);
}

static struct entry *find_entry(const struct fetcher *fetcher, const struct secret_record *secret)
{
    struct entry *entry;
    TAILQ_FOREACH(entry, &fetcher->entries, link)
        if (entry->version == secret->version && streq(entry->id, secret->id))
            break;
    return entry;
}

void fetcher_get(struct fetcher *fetcher, const struct secret_record *secret, const struct source *source,
                 fetch_callback *done, void *data)
{
    struct entry *entry = find_entry(fetcher, secret);
    if (!entry) {
        entry = xzalloc(sizeof(*entry));
        *entry = (struct entry){.fetcher = fetcher, .version = secret->version, .source = *source};
        TEXT_COPY(entry->id, secret->id);
        TEXT_COPY(entry->name, secret->name);
        entry->timer = timer_new(on_timer, entry);
        TAILQ_INSERT_HEAD(&fetcher->entries, entry, link);
    }
    if (entry->reading && entry->waiting.size == 0) { /* It is overdue. */
        done(data, NULL, EAGAIN);
    } else if (!entry->reading && freshness(entry) > 0) {
        done(data, entry->value, 0);
    } else {
        buf_append(&entry->next, &(struct waiter){done, data}, sizeof(struct waiter));
        if (!entry->reading)
            start_read(entry);
    }
}

void fetcher_forget(struct fetcher *fetcher, const struct secret_record *secret)
{
    struct entry *entry = find_entry(fetcher, secret);
    if (entry && !entry->reading)
        entry_free(entry);
}
