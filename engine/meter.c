#include "engine/meter.h"

#include <stdatomic.h>

#include "engine/internal.h"

struct reading {
    const struct engine *engine;
    char slot[SLOT_SIZE];
    atomic_bool cancelled;
    struct figures figures;
    struct error error;
    reading_callback *done;
    void *data;
};

static void take(void *data)
{
    struct reading *reading = data;
    const struct engine *engine = reading->engine;
    if (reading->cancelled || reading->error.code != 0)
        return;
    int r = isempty(reading->slot) ? -ENOENT
                                   : engine->runtime->measure(reading->slot, &reading->figures.usage, &reading->error);
    if (r >= 0)
        r = egress_count(engine->egress, reading->slot, &reading->figures.traffic, &reading->error);
    if (r == -ENOENT || r == -ENODEV)
        error_format(&reading->error, EBUSY, false, "the sandbox has no guest");
}

static void on_taken(void *data)
{
    cleanup_free struct reading *reading = data;
    bool failed = reading->error.code != 0;
    if (!reading->cancelled)
        reading->done(reading->data, failed ? NULL : &reading->figures, failed ? &reading->error : NULL);
}

struct reading *reading_start(const struct sandbox_record *sandbox, reading_callback *done, void *data)
{
    const struct engine *engine = sandbox_of(sandbox)->engine;
    struct reading *reading = xzalloc(sizeof(*reading));
    *reading = (struct reading){.engine = engine, .done = done, .data = data};
    TEXT_COPY(reading->slot, sandbox->slot);
    if (engine->closing)
        error_format(&reading->error, ESHUTDOWN, false, "the server is stopping");
    workers_run(engine->crews[CREW_METERS], take, on_taken, reading);
    return reading;
}

void reading_cancel(struct reading *reading)
{
    if (reading)
        reading->cancelled = true;
}
