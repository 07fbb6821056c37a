/* A process's input: writes go in order, each whole, and finish only when the process has room for them. */
#pragma once

#include "common/buf.h"
#include "common/loop.h"

struct input_write {
    struct buf bytes;
    /* Called once with 0 or a negative errno, unless the write is cancelled first. */
    void (*on_done)(void *data, int result);
    void *data;
    struct input *input; /* Set while it is queued. */
    TAILQ_ENTRY(input_write) link;
};

struct input {
    struct watch *watch; /* NULL once closed. */
    TAILQ_HEAD(, input_write) writes;
    bool closing;
};

/* Takes the descriptor; -1 makes an input that is closed. */
void input_init(struct input *input, int fd);
bool input_open(const struct input *input);

void input_queue(struct input *input, struct input_write *write);
void input_cancel(struct input_write *write);

/* Closes once the queue is written. */
void input_finish(struct input *input);
/* Closes now, failing what is queued. */
void input_abort(struct input *input);
