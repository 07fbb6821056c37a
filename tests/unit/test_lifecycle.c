/* Checkpoints, rollbacks and the ways to rest, on real sandboxes. A file in /dev/shm stands for memory. */
#include "common/http/reader.h"
#include "engine_support.h"

#define DISK "/home/user/mark"
#define MEMORY "/dev/shm/mark"

static struct error err;
static struct sandbox *sandbox;
static const struct sandbox_record *record;

static void create(void)
{
    sandbox = create_sandbox();
    record = &sandbox->record;
}

/* Writes a file through envd, or with a NULL `text` reads it. Returns NULL if there is none. */
static const char *transfer(const char *path, const char *text)
{
    static struct buf body;
    struct http_reader reply = {0};
    struct stream *stream = engine_dial(record);
    buf_clear(&body);
    http_reader_expect_reply(&reply);
    buf_printf(&stream->out,
               "%s /files?path=%s HTTP/1.1\r\nContent-Type: application/octet-stream\r\nContent-Length: %zu\r\n\r\n%s",
               text ? "POST" : "GET", path, text ? strlen(text) : 0, text ? text : "");
    for (int64_t deadline = clock_monotonic() + SECONDS(30); !reply.complete; wait_a_turn()) {
        require(!stream->broken && clock_monotonic() < deadline);
        stream_kick(stream);
        if (!reply.in_body)
            require_ok(http_read_head(&reply, &stream->in, &err), err);
        if (reply.in_body)
            require_ok(http_read_body(&reply, &stream->in, &body, &err), err);
    }
    bool found = reply.head.status == 200;
    require(found || (!text && reply.head.status == 404));
    stream_free(stream);
    http_reader_done(&reply);
    return found ? buf_string(&body) : NULL;
}

static void mark(const char *text)
{
    transfer(DISK, text);
    transfer(MEMORY, text);
}

#define require_marks(disk, memory)                                                       \
    (require_int(record->state, STATE_RUNNING), require_text(transfer(DISK, NULL), disk), \
     require_text(transfer(MEMORY, NULL), memory))

static void checkpoint(const char *text, bool with_memory, char id[static ID_SIZE])
{
    mark(text);
    require_done(engine_checkpoint(record, with_memory, noted()));
    text_copy(id, ID_SIZE, last.snapshot);
    require_text(record->snapshot, id);
    require_int(snapshot_find(test_engine, id)->stored.record.has_memory, with_memory);
    require_marks(text, text);
}

static void roll_back(const char *id)
{
    require_done(engine_rollback(record, id, LIFETIME, noted()));
    require_text(record->snapshot, id);
}

/* From running, by way of paused. */
static void bring_to(enum sandbox_state state)
{
    if (state != STATE_RUNNING)
        require_done(engine_pause(record, (struct pause_request){.keep_memory = true}, noted()));
    if (state == STATE_SUSPENDED)
        require_done(engine_suspend(record, noted()));
    if (state == STATE_STOPPED)
        require_done(engine_stop(record, noted()));
    require_int(record->state, state);
    require_int(isempty(record->slot), state == STATE_SUSPENDED || state == STATE_STOPPED);
}

static void wake(void)
{
    require_done(engine_wake(record, WAKE_ANY, LIFETIME, noted()));
}

TEST(lifecycle, rollback_goes_to_an_older_disk_and_forward_again)
{
    open_engine();
    create();
    char first[ID_SIZE], second[ID_SIZE];
    checkpoint("first", false, first);
    checkpoint("second", false, second);
    mark("unsaved");
    roll_back(first);
    require_marks("first", NULL);
    bring_to(STATE_PAUSED);
    roll_back(second);
    require_marks("second", NULL);
    close_engine();
}

TEST(lifecycle, rollback_brings_memory_back_from_any_state)
{
    open_engine_with_memory();
    create();
    char ids[2][ID_SIZE];
    const char *const texts[] = {"first", "second"};
    checkpoint(texts[0], true, ids[0]);
    checkpoint(texts[1], true, ids[1]);
    const enum sandbox_state states[] = {STATE_RUNNING, STATE_PAUSED, STATE_SUSPENDED, STATE_STOPPED};
    for (size_t i = 0; i < ARRAY_SIZE(states); i++) {
        mark("unsaved");
        bring_to(states[i]);
        roll_back(ids[i % 2]);
        require_marks(texts[i % 2], texts[i % 2]);
    }
    close_engine();
}

TEST(lifecycle, rollback_refuses_a_snapshot_that_is_not_the_sandboxs_own)
{
    open_engine();
    create();
    char foreign[ID_SIZE];
    checkpoint("theirs", false, foreign);
    create();
    mark("ours");
    require_refused(engine_rollback(record, foreign, LIFETIME, noted()), EINVAL);
    require_text(last.error.message, "the sandbox has no such snapshot");
    require_refused(engine_rollback(record, "absent", LIFETIME, noted()), EINVAL);
    require_marks("ours", "ours");
    close_engine();
}

TEST(lifecycle, only_the_newest_checkpoints_are_kept)
{
    open_engine();
    test_engine->options.snapshots.disk_keep = 2;
    create();
    char ids[3][ID_SIZE];
    checkpoint("first", false, ids[0]);
    checkpoint("second", false, ids[1]);
    checkpoint("third", false, ids[2]);
    run_until(!snapshot_find(test_engine, ids[0]));
    roll_back(ids[1]);
    require_marks("second", NULL);
    require_done(engine_delete(record, noted()));
    run_until(!engine_next_snapshot(test_engine, NULL));
    close_engine();
}

TEST(lifecycle, suspend_needs_a_pause_and_keeps_memory)
{
    open_engine_with_memory();
    create();
    mark("kept");
    require_refused(engine_suspend(record, noted()), EBUSY);
    bring_to(STATE_SUSPENDED);
    require(engine_has_memory(record) && !sandbox->guest);
    require_refused(engine_suspend(record, noted()), EBUSY);
    require_refused(engine_checkpoint(record, true, noted()), EBUSY);
    require_refused(engine_checkpoint(record, false, noted()), EBUSY);
    wake();
    require_marks("kept", "kept");
    close_engine();
}

static void stop_from(enum sandbox_state state)
{
    create();
    mark("kept");
    bring_to(state);
    require_done(engine_stop(record, noted()));
    require(record->state == STATE_STOPPED && isempty(record->slot) && !engine_has_memory(record));
    require_refused(engine_stop(record, noted()), EBUSY);
    require_refused(engine_wake(record, WAKE_ON_TRAFFIC, LIFETIME, noted()), EBUSY);
    wake();
    require_marks("kept", NULL);
}

TEST(lifecycle, stop_keeps_only_the_disk_of_a_running_or_paused_sandbox)
{
    open_engine();
    stop_from(STATE_RUNNING);
    stop_from(STATE_PAUSED);
    close_engine();
}

TEST(lifecycle, stop_keeps_only_the_disk_of_a_suspended_sandbox)
{
    open_engine_with_memory();
    stop_from(STATE_SUSPENDED);
    close_engine();
}

TEST(lifecycle, retention_ends_a_sandbox_only_at_rest)
{
    open_engine();
    const struct sandbox_record *running = &create_sandbox()->record;
    require_done(engine_set_retention(running, 1, noted()));
    create();
    const struct sandbox_record *unlimited = record;
    bring_to(STATE_PAUSED);

    create();
    bring_to(STATE_PAUSED);
    int64_t due = record->rested_at + 300;
    require_done(engine_set_retention(record, 300, noted()));
    run_until(record->state == STATE_DELETED);
    require(clock_wall() >= due);
    require_int(running->state, STATE_RUNNING);
    require_int(unlimited->state, STATE_PAUSED);
    close_engine();
}
