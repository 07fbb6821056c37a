/* Which paths have changed, how and when: one record a path, and only the latest of them.
 *
 * A stamp is a time in microseconds since 1970, moved on where needed so that no two changes share one and none goes
 * back. It therefore serves as a cursor too. */
#pragma once

#include <sys/queue.h>

#include "common/base.h"

enum change_kind {
    CHANGE_CREATED,
    CHANGE_MODIFIED,
    CHANGE_REMOVED,
    CHANGE_RENAMED,
    CHANGE_CHMOD,
    CHANGE_KINDS
};

struct change {
    const char *root;
    char *path;
    int64_t stamp, stamps[CHANGE_KINDS]; /* The latest of all, and of each kind. */
    TAILQ_ENTRY(change) link;
};

struct change_journal {
    TAILQ_HEAD(, change) changes; /* Oldest first. */
    int64_t began, latest;
    int64_t lost; /* Changes up to this stamp may be missing. 0 if none is. */

    void *by_path; /* A tsearch() tree. */
    size_t count, bytes;
};

void change_journal_init(struct change_journal *journal);
void change_journal_done(struct change_journal *journal);

/* The root must outlive the journal. */
void change_journal_add(struct change_journal *journal, const char *root, const char *path, enum change_kind kind);
/* Notes that some changes until now were not seen. */
void change_journal_miss(struct change_journal *journal);
