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

static uint64_t skip_record(const struct output *output, uint64_t offset)
{
    return offset + sizeof(struct record) + record_at(output, offset).size;
}

static bool is_followed(const struct output *output)
{
    return !TAILQ_EMPTY(&output->readers) || output->awaited;
}

bool output_full(const struct output *output)
{
    return is_followed(output) && end_of(output) - output->needed >= OUTPUT_MAX;
}

static void trim_history(struct output *output)
{
    uint64_t start = output->start;
    for (; output->needed - start > output->history; output->dropped++)
        start = skip_record(output, start);
    buf_consume(&output->records, start - output->start);
    output->start = start;
    buf_trim(&output->records);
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
    if (!is_followed(output)) {
        while (end_of(output) - keep > OUTPUT_MAX)
            keep = skip_record(output, keep);
        output->delivered = keep;
    }

    bool moved = keep > output->needed;
    output->needed = keep;
    trim_history(output);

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

void output_compact(struct output *output)
{
    cleanup_buf struct buf loose = output->records;
    output->records = (struct buf){0};
    buf_append(&output->records, buf_data(&loose), loose.size);
}

void output_append(struct output *output, enum output_kind kind, const char *data, size_t size)
{
    buf_append(&output->records, &(struct record){kind, (uint32_t)size}, sizeof(struct record));
    buf_append(&output->records, data, size);
    output->appended++;
    output_settle(output);
    output_notify(output);
}

void output_attach(struct output *output, struct output_reader *reader)
{
    reader->offset = output->delivered;
    TAILQ_INSERT_TAIL(&output->readers, reader, link);
    output_settle(output);
}

bool output_seek(struct output *output, struct output_reader *reader, uint64_t number)
{
    bool kept = number >= output->dropped && number <= output->appended;
    reader->offset = output->start;
    for (reader->passed = output->dropped; kept && reader->passed < number; reader->passed++)
        reader->offset = skip_record(output, reader->offset);
    output_settle(output);
    return kept;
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
        .number = ++reader->passed,
        .size = record.size,
        .data = buf_data(&output->records) + (reader->offset - output->start) + sizeof(record),
    };
    reader->offset += sizeof(record) + record.size;
    output->delivered = MAX(output->delivered, reader->offset);
    return true;
}
