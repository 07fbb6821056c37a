/* At start, makes the host agree with the database: running guests are adopted, operations that were cut short are
 * undone or finished, and slots that no sandbox owns are cleared. */
#include "common/clock.h"
#include "engine/internal.h"

#define ENVD_TIMEOUT SECONDS(1)

/* Returns 0 if the guest is gone. */
static int adopt(struct sandbox *sandbox, struct error *err)
{
    const struct engine *engine = sandbox->engine;
    cleanup_slot struct slot slot = slot_of(engine, &sandbox->record);
    struct guest *guest;
    int r = engine->runtime->adopt(&slot.spec, &guest, err);
    if (r < 0)
        return r == -ESRCH ? 0 : error_wrap(err, r, "adopt sandbox %s", sandbox->record.id);

    /* An envd that is too busy to answer still finds the request when it gets to it. */
    uint32_t epoch;
    struct error problem;
    if (control_open((struct guest_ref){engine->runtime, guest}, true, &epoch, clock_monotonic() + ENVD_TIMEOUT,
                     &problem) < 0 ||
        engine->runtime->restrain_disk(guest, false, &problem) < 0)
        log_warn("sandbox %s: %s", sandbox->record.id, problem.message);
    journal_log(&sandbox->journal, LEVEL_INFO, "Sandbox adopted after a restart of the server", NULL);
    sandbox_attach(sandbox, guest, epoch);
    return 1;
}

static int recover_sandbox(struct sandbox *sandbox, struct error *err)
{
    enum sandbox_state state = sandbox->record.state;
    int r = state == STATE_RUNNING ? adopt(sandbox, err) : 0;
    if (r == 0)
        lifecycle_delete(sandbox,
                         state == STATE_RUNNING    ? END_DIED
                         : state == STATE_CREATING ? END_ABANDONED
                                                   : END_KILLED,
                         (struct completion){0});
    return r;
}

static bool slot_owned(const struct engine *engine, const char *slot)
{
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        if (streq(sandbox->record.slot, slot))
            return true;
    return false;
}

static void collect(struct engine *engine, char **slots)
{
    for (; slots && *slots; slots++) {
        struct error err;
        if (!slot_owned(engine, *slots) && slot_clear(engine, *slots, &err) < 0)
            janitor_quarantine(engine->janitor, *slots, &err);
    }
}

int recover(struct engine *engine, struct error *err)
{
    cleanup_free struct sandbox_record *records = NULL;
    size_t count = 0;
    int r = store_recover(engine->store, engine->datadir.node, &records, &count, err);
    for (size_t i = 0; i < count; i++) {
        struct sandbox *sandbox = sandbox_new(engine, records[i]);
        if (r >= 0)
            r = recover_sandbox(sandbox, err);
    }

    cleanup_strv char **guests = NULL, **disks = NULL;
    if (r >= 0)
        r = engine->runtime->list(&guests, err);
    if (r >= 0)
        r = pool_list_disks(&engine->pool, &disks, err);
    if (r < 0)
        return r;
    collect(engine, guests);
    collect(engine, disks);
    return 0;
}
