/* What the fuzz targets share. A target gives its input to a parser, in memory, and checks what must be true of the
 * result. With main.c it is a libFuzzer program; the unit tests link all targets, and give each its own seeds. */
#pragma once

#include "common/buf.h"
#include "common/error.h"
#include "common/http/server.h"

struct input {
    const char *data;
    size_t size;
};

struct fuzz_target {
    const char *name;
    bool (*run)(struct input input); /* Returns whether the parser accepted it, as it must every seed. */
    const struct input *seeds;
    size_t seed_count;
    struct fuzz_target *next;
};

/* Those that are linked in. */
extern struct fuzz_target *fuzz_targets;

#define SEED(literal)                \
    {                                \
        literal, sizeof(literal) - 1 \
    }

/* Ends a file that defines `run` and `seeds`. */
#define FUZZ_TARGET(name)                                                             \
    __attribute__((constructor)) static void enlist(void)                             \
    {                                                                                 \
        static struct fuzz_target target = {#name, run, seeds, ARRAY_SIZE(seeds), 0}; \
        target.next = fuzz_targets;                                                   \
        fuzz_targets = &target;                                                       \
    }

#define check(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

bool bufs_equal(const struct buf *a, const struct buf *b);
/* Takes the next line off an input, and returns it allocated. */
char *input_line(struct input *input);
/* Moves the rest of an input to `out`; or with `split` only some bytes, as many as the last few of them decide. Returns
 * false if none were left. */
bool input_feed(struct input *input, bool split, struct buf *out);

/* Runs the loop until it has nothing to do but wait. */
void fuzz_settle(void);
/* Sends an input to a handler over a connection in memory, and appends all that comes back. */
void fuzz_converse(void (*handle)(struct http_exchange *exchange, void *data), void *data, struct input input,
                   bool split, struct buf *replies);

/* A directory that is removed when the process exits. */
const char *fuzz_scratch(void);
/* Replaces a file in there, and returns its path, allocated. */
char *fuzz_file(const char *name, struct input content);
