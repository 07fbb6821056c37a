/* Each review measures the room once, and hands it out along the line. An operation that does not fit holds up none
 * behind it that does.
 *
 * Memory is a limit, not a reservation, so a guest needs only a share of its own to be free. Guests that are starting
 * are charged for theirs in advance, which paces a burst. That is only a guess, so it can delay an operation but never
 * refuses one. They are charged for descriptors too, and that does. */
#include <inttypes.h>
#include <poll.h>
#include <sys/resource.h>

#include "common/clock.h"
#include "engine/operation.h"

#define LINE_MAX_LENGTH 256
#define REVIEW_INTERVAL 100   /* Nothing tells us when the host's memory or descriptors come free. */
#define WARM_GRACE SECONDS(5) /* For the room that warm guests are giving up. */
#define DESCRIPTORS_AT_ONCE 160
#define DESCRIPTORS_TO_START 8
#define DESCRIPTORS_KEPT 128 /* For the workers, and the streams of the sandboxes that run already. */

struct room {
    int64_t sandboxes, memory_mib, descriptors;
};

static bool takes_a_place(enum sandbox_state state)
{
    return state != STATE_SUSPENDED && state != STATE_STOPPED && state != STATE_FAILED;
}

static bool had_a_place(const struct operation *operation)
{
    return operation->before.state != STATE_CREATING && takes_a_place(operation->before.state);
}

static bool has_a_place(const struct sandbox *sandbox)
{
    const struct operation *operation = TAILQ_FIRST(&sandbox->operations);
    if (operation && (operation->admission == ADMISSION_WAITING || operation->admission == ADMISSION_REFUSED))
        return had_a_place(operation);
    bool unborn = operation && operation->start.queued && sandbox->record.state == STATE_CREATING;
    return !unborn && takes_a_place(sandbox->record.state);
}

int64_t admission_places_left(const struct engine *engine)
{
    int64_t left = engine->options.max_sandboxes;
    if (left == 0)
        return INT64_MAX;
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        left -= has_a_place(sandbox);
    return left;
}

static int refuse_over_quota(const struct engine *engine, struct error *err)
{
    return error_say(err, EDQUOT, "the limit of %" PRId64 " sandboxes is reached", engine->options.max_sandboxes);
}

int admission_check_places(const struct engine *engine, struct error *err)
{
    return admission_places_left(engine) > 0 ? 0 : refuse_over_quota(engine, err);
}

/* Counts little further than `enough`. The kernel hands out the lowest number, so the free ones are found at the top.
 */
static int64_t descriptors_left(int64_t enough)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    int64_t count = 0;
    for (int fd = (int)MIN(limit.rlim_cur, INT32_MAX); fd > 0 && count < enough;) {
        struct pollfd batch[DESCRIPTORS_AT_ONCE];
        nfds_t size = 0;
        while (size < ARRAY_SIZE(batch) && fd > 0)
            batch[size++] = (struct pollfd){.fd = --fd};
        poll(batch, size, 0);
        while (size-- > 0)
            count += batch[size].revents == POLLNVAL;
    }
    return count;
}

static struct room measure_room(const struct engine *engine)
{
    const struct admission *admission = &engine->admission;
    int64_t spoken_for = DESCRIPTORS_KEPT + admission->starting * DESCRIPTORS_TO_START;
    int64_t descriptors = descriptors_left(spoken_for + admission->waiting * DESCRIPTORS_TO_START) - spoken_for;
    struct room room = {admission_places_left(engine), INT64_MAX, descriptors};
    host_spare_memory(engine, &room.memory_mib, NULL); /* The worker looks again, and reports a failure. */
    return room;
}

int64_t admission_memory_mib(const struct operation *operation)
{
    return operation->record.makeup.resources.memory_mib / operation->engine->options.memory_overcommit;
}

static int check_room(const struct operation *operation, const struct room *room, struct error *err)
{
    const struct engine *engine = operation->engine;
    const struct error *full = operation->type->event == EVENT_CREATE ? pool_is_full(engine) : NULL;
    if (drain_check(engine, err) < 0)
        return -EAGAIN;
    if (room->sandboxes <= 0 && !had_a_place(operation))
        return refuse_over_quota(engine, err);
    if (full)
        return error_say(err, full->code, "%s", full->message);
    if (room->descriptors < DESCRIPTORS_TO_START)
        return error_say(err, EAGAIN, "the server has too few file descriptors left: raise its limit");
    return host_check_memory(room->memory_mib, admission_memory_mib(operation), err);
}

static bool fits_beside_the_starting(const struct operation *operation, struct room room)
{
    room.memory_mib -= operation->engine->admission.starting_mib;
    return check_room(operation, &room, NULL) >= 0;
}

static void decide(struct operation *operation, struct room *room)
{
    struct admission *admission = &operation->engine->admission;
    TAILQ_REMOVE(&admission->line, operation, in_line);
    admission->waiting--;
    if (check_room(operation, room, &operation->refusal) < 0) {
        operation->admission = ADMISSION_REFUSED;
    } else {
        operation->admission = ADMISSION_GRANTED;
        room->sandboxes -= !had_a_place(operation);
        room->descriptors -= DESCRIPTORS_TO_START;
        admission->starting++;
        admission->starting_mib += admission_memory_mib(operation);
        warm_take(operation);
    }
    operation_dispatch(operation);
}

/* The time counts from its submission, so that the waits of one sandbox's operations do not add up. */
static bool may_wait(const struct operation *operation)
{
    const struct engine *engine = operation->engine;
    int64_t patience = MAX(SECONDS(engine->options.queue_seconds), warm_is_leaving(engine) ? WARM_GRACE : 0);
    if (engine_is_draining(engine) || clock_monotonic() >= operation->submitted_at + patience)
        return false;
    if (operation->is_abandoned && operation->is_abandoned(operation->completion.data))
        return false;
    while ((operation = TAILQ_NEXT(operation, link)))
        if (operation->type->event == EVENT_DELETE)
            return false;
    return true;
}

static void review(void *data)
{
    struct engine *engine = data;
    struct admission *admission = &engine->admission;
    if (admission->waiting == 0)
        return;
    struct room room = measure_room(engine);
    int64_t ahead = 0;
    for (struct operation *operation = TAILQ_FIRST(&admission->line), *next; operation; operation = next) {
        next = TAILQ_NEXT(operation, in_line);
        int lack = check_room(operation, &room, NULL);
        if (lack == -EAGAIN ||
            (lack == -ENOMEM && room.memory_mib + warm_memory_mib(engine) >= admission_memory_mib(operation)))
            warm_give_way(engine);
        if (ahead < LINE_MAX_LENGTH && !fits_beside_the_starting(operation, room) && may_wait(operation))
            ahead++;
        else
            decide(operation, &room);
    }
    if (admission->waiting > 0)
        timer_start(admission->timer, REVIEW_INTERVAL);
}

bool admission_has_plenty(const struct engine *engine, int64_t mib)
{
    if (engine->admission.waiting > 0 || pool_is_full(engine))
        return false;
    int64_t spare = 0, descriptors = (int64_t)2 * DESCRIPTORS_KEPT;
    host_spare_memory(engine, &spare, NULL);
    return spare - mib >= host_short_below_mib(engine) * 3 / 2 && descriptors_left(descriptors) >= descriptors;
}

void admission_enter(struct operation *operation)
{
    struct engine *engine = operation->engine;
    const struct sandbox_record *record = &operation->record;
    const struct resources *size = &record->makeup.resources;
    if (quota_check_sandbox(engine, record->tenant, operation->sandbox, size, &operation->stored.claim,
                            &operation->refusal) < 0) {
        operation->admission = ADMISSION_REFUSED;
        operation_dispatch(operation);
        return;
    }
    operation->claim = *size;
    operation->admission = ADMISSION_WAITING;
    TAILQ_INSERT_TAIL(&engine->admission.line, operation, in_line);
    engine->admission.waiting++;
    review(engine);
}

void admission_leave(struct operation *operation)
{
    struct admission *admission = &operation->engine->admission;
    if (operation->admission == ADMISSION_GRANTED) {
        admission->starting--;
        admission->starting_mib -= admission_memory_mib(operation);
    }
    operation->admission = ADMISSION_NONE;
    if (admission->waiting > 0)
        timer_start(admission->timer, 0);
}

void admission_open(struct engine *engine)
{
    TAILQ_INIT(&engine->admission.line);
    engine->admission.timer = timer_new(review, engine);
}

void admission_close(struct engine *engine)
{
    timer_free(engine->admission.timer);
}
