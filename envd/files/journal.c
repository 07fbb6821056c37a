#include "envd/files/journal.h"

#include <search.h>

#include "common/clock.h"
#include "envd/protocol.h"

/* Of roots and paths. Escaped as JSON they grow sixfold at worst, and still fit into a reply. */
#define BYTES_MAX MIB(2)

static int compare_paths(const void *a, const void *b)
{
    const struct change *first = a, *second = b;
    return strcmp(first->path, second->path) ?: strcmp(first->root, second->root);
}

static int64_t next_stamp(struct change_journal *journal)
{
    int64_t now = clock_wall() * 1000;
    return journal->latest = MAX(journal->latest + 1, now);
}

static void drop(struct change_journal *journal, struct change *change)
{
    journal->lost = MAX(journal->lost, change->stamp);
    journal->count--;
    journal->bytes -= strlen(change->root) + strlen(change->path);
    TAILQ_REMOVE(&journal->changes, change, link);
    tdelete(change, &journal->by_path, compare_paths);
    free(change->path);
    free(change);
}

static void trim(struct change_journal *journal, size_t count)
{
    struct change *oldest = TAILQ_FIRST(&journal->changes), *next;
    for (; oldest && (journal->count > count || journal->bytes > BYTES_MAX); oldest = next) {
        next = TAILQ_NEXT(oldest, link);
        drop(journal, oldest);
    }
}

void change_journal_init(struct change_journal *journal)
{
    *journal = (struct change_journal){0};
    TAILQ_INIT(&journal->changes);
    journal->began = next_stamp(journal);
}

void change_journal_done(struct change_journal *journal)
{
    trim(journal, 0);
}

void change_journal_add(struct change_journal *journal, const char *root, const char *path, enum change_kind kind)
{
    struct change **found =
        tfind(&(struct change){.root = root, .path = (char *)path}, &journal->by_path, compare_paths);
    struct change *change = found ? *found : xzalloc(sizeof(*change));
    if (found) {
        TAILQ_REMOVE(&journal->changes, change, link);
    } else {
        change->root = root;
        change->path = xstrdup(path);
        tsearch(change, &journal->by_path, compare_paths);
        journal->count++;
        journal->bytes += strlen(root) + strlen(path);
    }
    change->stamp = change->stamps[kind] = next_stamp(journal);
    TAILQ_INSERT_TAIL(&journal->changes, change, link);
    trim(journal, ENVD_FILES_ENTRIES_MAX);
}

void change_journal_miss(struct change_journal *journal)
{
    journal->lost = next_stamp(journal);
}
