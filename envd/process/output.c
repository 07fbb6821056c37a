#include "envd/process/output.h"

#define STALL_TIMEOUT SECONDS(2)

struct record {
    uint32_t kind, size;
};

static uint64_t end_of(const struct output *output)
{
    return output->start + output->records.size;
}

static struct record record_at(const struct output *output, uint64_t offset)
{
    struct record record;
    memcpy(&record, buf_data(&output->records) + (offset - output->start), sizeof(record));
    return record;
}

bool output_full(const struct output *output)
{
    return !TAILQ_EMPTY(&output->readers) && output->records.size >= OUTPUT_MAX;
}

void output_settle(struct output *output)
{
    uint64_t keep = output->delivered;
    bool someone_waits = false;
    struct output_reader *reader;
    TAILQ_FOREACH(reader, &output->readers, link) {
        keep = MIN(keep, reader->offset);
        someone_waits |= reader->offset == end_of(output);
    }
    if (TAILQ_EMPTY(&output->readers)) {
        while (end_of(output) - keep > OUTPUT_MAX)
            keep += sizeof(struct record) + record_at(output, keep).size;
        output->delivered = keep;
    }

    bool moved = keep > output->start;
    buf_consume(&output->records, keep - output->start);
    output->start = keep;
    buf_trim(&output->records);

    bool stalled = output_full(output) && someone_waits;
    if (!stalled)
        timer_stop(output->stall);
    else if (moved || !output->stalled)
        timer_start(output->stall, STALL_TIMEOUT);
    output->stalled = stalled;
    output->on_change(output->data);
}

static void on_stall(void *data)
{
    struct output *output = data;
    for (struct output_reader *reader = TAILQ_FIRST(&output->readers), *next; reader; reader = next) {
        next = TAILQ_NEXT(reader, link);
        if (end_of(output) - reader->offset < OUTPUT_MAX)
            continue;
        TAILQ_REMOVE(&output->readers, reader, link);
        reader->cut_off = true;
        reader->on_news(reader->data);
    }
    output_settle(output);
}

void output_init(struct output *output, callback *on_change, void *data)
{
    *output = (struct output){.stall = timer_new(on_stall, output), .on_change = on_change, .data = data};
    TAILQ_INIT(&output->readers);
}

void output_done(struct output *output)
{
    timer_free(output->stall);
    buf_done(&output->records);
}

void output_notify(struct output *output)
{
    struct output_reader *reader;
    TAILQ_FOREACH(reader, &output->readers, link)
        reader->on_news(reader->data);
}

void output_append(struct output *output, enum output_kind kind, const char *data, size_t size)
{
    buf_append(&output->records, &(struct record){kind, (uint32_t)size}, sizeof(struct record));
    buf_append(&output->records, data, size);
    output_settle(output);
    output_notify(output);
}

void output_attach(struct output *output, struct output_reader *reader)
{
    reader->offset = output->delivered;
    TAILQ_INSERT_TAIL(&output->readers, reader, link);
    output_settle(output);
}

void output_detach(struct output *output, struct output_reader *reader)
{
    TAILQ_REMOVE(&output->readers, reader, link);
    output_settle(output);
}

bool output_read(struct output *output, struct output_reader *reader, struct output_piece *ret)
{
    if (reader->offset == end_of(output))
        return false;
    struct record record = record_at(output, reader->offset);
    *ret = (struct output_piece){
        .kind = record.kind,
        .size = record.size,
        .data = buf_data(&output->records) + (reader->offset - output->start) + sizeof(record),
    };
    reader->offset += sizeof(record) + record.size;
    output->delivered = MAX(output->delivered, reader->offset);
    return true;
}
