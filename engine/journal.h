/* A sandbox's recent log entries and metrics, in memory. The oldest make room for the newest. Loop thread only. */
#pragma once

#include "common/json.h"
#include "common/log.h"

struct journal_entry {
    int64_t time;
    enum log_level level;
    char *message;
    char *fields; /* A JSON object of strings, as text. */
};

struct sample {
    int64_t time;
    double cpu_percent;
    int64_t memory_used, memory_cache, disk_used, disk_total;
};

struct journal {
    struct buf entries, samples; /* Arrays, oldest first. */
    int64_t sampled_at, busy_at; /* The times of the latest sample, and the latest in which the CPUs had real work. */
    int64_t still_since;         /* While the guest says that nothing runs in it, and so sends no samples; else 0. */
};

void journal_done(struct journal *journal);

/* `fields` may be NULL. */
void journal_log(struct journal *journal, enum log_level level, const char *message, const json_t *fields);
/* With `still`, it stands for every interval until the next one, or until journal_end_run(). */
void journal_sample(struct journal *journal, const struct sample *sample, bool still);
/* Adds the samples that a still guest has not sent. */
void journal_catch_up(struct journal *journal);
void journal_end_run(struct journal *journal);

/* Valid until the journal is added to. */
const struct journal_entry *journal_entries(const struct journal *journal, size_t *ret_count);
const struct sample *journal_samples(const struct journal *journal, size_t *ret_count);
