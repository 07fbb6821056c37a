#include "engine/journal.h"

#include "common/clock.h"
#include "envd/protocol.h"

#define BUSY_PERCENT 2.0
#define ENTRIES_MAX 1000
#define ENTRY_TEXT_MAX 512
#define SAMPLES_MAX 720 /* An hour. */
#define SAMPLE_INTERVAL_MIN SECONDS(1)

const struct journal_entry *journal_entries(const struct journal *journal, size_t *ret_count)
{
    *ret_count = journal->entries.size / sizeof(struct journal_entry);
    return (const void *)buf_data(&journal->entries);
}

const struct sample *journal_samples(const struct journal *journal, size_t *ret_count)
{
    *ret_count = journal->samples.size / sizeof(struct sample);
    return (const void *)buf_data(&journal->samples);
}

static void drop_entries(struct journal *journal, size_t keep)
{
    size_t count;
    for (const struct journal_entry *entry = journal_entries(journal, &count); count > keep; count--, entry++) {
        free(entry->message);
        free(entry->fields);
        buf_consume(&journal->entries, sizeof(*entry));
    }
}

void journal_log(struct journal *journal, enum log_level level, const char *message, const json_t *fields)
{
    cleanup_buf struct buf text = {0};
    if (fields)
        json_write(&text, fields);
    bool usable = fields && text.size <= ENTRY_TEXT_MAX;
    struct journal_entry entry = {clock_wall(), level, xstrndup(message, ENTRY_TEXT_MAX),
                                  xstrdup(usable ? buf_string(&text) : "{}")};
    drop_entries(journal, ENTRIES_MAX - 1);
    buf_append(&journal->entries, &entry, sizeof(entry));
}

static void add_sample(struct journal *journal, const struct sample *sample)
{
    size_t count;
    const struct sample *samples = journal_samples(journal, &count);
    if (count > 0 && llabs(sample->time - samples[count - 1].time) < SAMPLE_INTERVAL_MIN)
        return;
    if (count == SAMPLES_MAX)
        buf_consume(&journal->samples, sizeof(*sample));
    buf_append(&journal->samples, sample, sizeof(*sample));
}

void journal_catch_up(struct journal *journal)
{
    size_t count;
    const struct sample *samples = journal_samples(journal, &count);
    if (journal->still_since == 0 || count == 0)
        return;
    struct sample same = samples[count - 1];
    same.cpu_percent = 0;
    /* A real one may be on its way for the latest interval. */
    int64_t missing = (clock_wall() - SAMPLE_INTERVAL_MIN - same.time) / ENVD_METRICS_INTERVAL;
    same.time += MAX(missing - SAMPLES_MAX, 0) * ENVD_METRICS_INTERVAL;
    for (missing = MIN(missing, SAMPLES_MAX); missing > 0; missing--) {
        same.time += ENVD_METRICS_INTERVAL;
        add_sample(journal, &same);
    }
}

void journal_sample(struct journal *journal, const struct sample *sample, bool still)
{
    journal_catch_up(journal);
    journal->sampled_at = sample->time;
    if (sample->cpu_percent >= BUSY_PERCENT)
        journal->busy_at = sample->time;
    journal->still_since = still ? sample->time : 0;
    add_sample(journal, sample);
}

void journal_end_run(struct journal *journal)
{
    journal_catch_up(journal);
    journal->still_since = 0;
}

void journal_done(struct journal *journal)
{
    drop_entries(journal, 0);
    buf_done(&journal->entries);
    buf_done(&journal->samples);
}
