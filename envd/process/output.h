/* A process's output, kept until it has been delivered.
 *
 * With no reader attached the process runs on, and the newest OUTPUT_MAX bytes wait for one. With readers, it is held
 * to the pace of the slowest, so that none misses a byte. But a reader that stands still while another waits is cut
 * off, with an error. A new reader starts after the last byte that any reader got.
 *
 * What was sent may never have arrived. So an output can also keep a history of it, in which a reader seeks by the
 * numbers of the pieces. */
#pragma once

#include "common/buf.h"
#include "common/loop.h"

#define OUTPUT_MAX ((size_t)MIB(1))

enum output_kind {
    OUTPUT_STDOUT,
    OUTPUT_STDERR,
    OUTPUT_TERMINAL
};

struct output_piece {
    enum output_kind kind;
    uint64_t number; /* From 1. */
    size_t size;
    const char *data; /* Valid until the next call on the output. */
};

struct output_reader {
    callback *on_news; /* There is more to read, or `cut_off` was set. It must not call back in. */
    void *data;
    bool cut_off; /* It has been detached. */
    uint64_t offset;
    uint64_t passed; /* The number of the piece before `offset`, if it has sought. */
    TAILQ_ENTRY(output_reader) link;
};

struct output {
    size_t history; /* How much to keep that no reader needs. */
    bool awaited;   /* A reader is expected back, so the process is held as if that were attached. */

    struct buf records;
    uint64_t dropped, appended; /* Counts of records. */
    uint64_t start;             /* The offset of the first record. */
    uint64_t needed;            /* Where the history ends. */
    uint64_t delivered;         /* The furthest that any reader has come. */
    TAILQ_HEAD(, output_reader) readers;
    struct timer *stall;
    bool stalled;
    callback *on_change; /* output_full() may have changed. */
    void *data;
};

void output_init(struct output *output, callback *on_change, void *data);
void output_done(struct output *output);

void output_append(struct output *output, enum output_kind kind, const char *data, size_t size);
bool output_full(const struct output *output);
void output_notify(struct output *output);
/* Gives back the room that was kept for more. */
void output_compact(struct output *output);

void output_attach(struct output *output, struct output_reader *reader);
/* Moves a reader to just after the piece of that number. If the next is no longer kept, or there never was such a
 * piece, it moves to the oldest and returns false. */
bool output_seek(struct output *output, struct output_reader *reader, uint64_t number);
void output_detach(struct output *output, struct output_reader *reader);
/* Returns false when the reader has had all there is. Call output_settle() after the last piece. */
bool output_read(struct output *output, struct output_reader *reader, struct output_piece *ret);
void output_settle(struct output *output);
