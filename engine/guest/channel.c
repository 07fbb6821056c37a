#include "engine/guest/channel.h"

#include "common/clock.h"
#include "common/link.h"
#include "common/log.h"

#define VM_LINES_MAX 960 /* vsock takes 1,023 connections, and control requests must still get through. */

struct line {
    struct channel *channel; /* NULL once that is freed. */
    struct link *link;
    enum envd_kind kind;
    uint32_t name;
    TAILQ_ENTRY(line) entry;
};

struct channel {
    struct guest_ref ref;
    uint32_t epoch;
    bool open;
    int64_t *used_at;
    uint32_t last_name, count;
    TAILQ_HEAD(, line) lines;
};

static void note_use(const struct line *line)
{
    if (line->kind != ENVD_EVENTS)
        *line->channel->used_at = clock_wall();
}

struct channel *channel_new(int64_t *used_at)
{
    struct channel *channel = xzalloc(sizeof(*channel));
    channel->used_at = used_at;
    TAILQ_INIT(&channel->lines);
    return channel;
}

void channel_free(struct channel *channel)
{
    if (!channel)
        return;
    struct line *line;
    TAILQ_FOREACH(line, &channel->lines, entry) {
        note_use(line);
        line->channel = NULL;
        link_break(line->link);
    }
    free(channel);
}

static void connect_line(struct line *line)
{
    struct error err;
    int fd = guest_dial(line->channel->ref, line->kind, line->channel->epoch, line->name, &err);
    if (fd >= 0) {
        link_attach(line->link, fd);
        link_skip(line->link, line->channel->ref.runtime->greeting_size);
    } else {
        log_debug("%s", err.message);
        link_stream(line->link)->error = -fd;
        link_break(line->link);
    }
}

void channel_open(struct channel *channel, struct guest_ref ref, uint32_t epoch)
{
    channel->ref = ref;
    bool same_epoch = channel->epoch == epoch; /* Then envd never parked, and the sockets are still good. */
    channel->epoch = epoch;
    channel->open = true;
    struct line *line;
    TAILQ_FOREACH(line, &channel->lines, entry)
        if (same_epoch ? link_parked(line->link) : !link_stream(line->link)->broken)
            connect_line(line);
}

void channel_expect_park(struct channel *channel)
{
    channel->open = false;
    struct line *line;
    TAILQ_FOREACH(line, &channel->lines, entry)
        link_expect_park(line->link);
}

static void line_free(void *data)
{
    struct line *line = data;
    if (line->channel) {
        note_use(line);
        TAILQ_REMOVE(&line->channel->lines, line, entry);
        line->channel->count--;
    }
    free(line);
}

struct stream *channel_dial(struct channel *channel, enum envd_kind kind)
{
    struct line *line = xzalloc(sizeof(*line));
    channel->last_name = channel->last_name % UINT32_MAX + 1;
    *line = (struct line){channel, link_new(line_free, line), kind, channel->last_name, {0}};
    TAILQ_INSERT_TAIL(&channel->lines, line, entry);
    note_use(line);
    if (++channel->count > VM_LINES_MAX && channel->ref.runtime->own_kernel) {
        link_stream(line->link)->error = EMFILE;
        link_break(line->link);
    } else if (channel->open) {
        connect_line(line);
    }
    return link_stream(line->link);
}

size_t channel_count(const struct channel *channel, enum envd_kind kind)
{
    size_t count = 0;
    const struct line *line;
    TAILQ_FOREACH(line, &channel->lines, entry)
        count += line->kind == kind;
    return count;
}
