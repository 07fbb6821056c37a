#include "envd/process/input.h"

#include <poll.h>

void input_cancel(struct input_write *write)
{
    if (write->input)
        TAILQ_REMOVE(&write->input->writes, write, link);
    write->input = NULL;
}

static void complete(struct input_write *write, int result)
{
    input_cancel(write);
    buf_done(&write->bytes);
    write->on_done(write->data, result);
}

void input_abort(struct input *input)
{
    watch_free(TAKE(input->watch));
    while (!TAILQ_EMPTY(&input->writes))
        complete(TAILQ_FIRST(&input->writes), -EPIPE);
}

static void flush(void *data, int events)
{
    struct input *input = data;
    for (struct input_write *next; (next = TAILQ_FIRST(&input->writes));) {
        ssize_t size = write(watch_fd(input->watch), buf_data(&next->bytes), next->bytes.size);
        if (size < 0 && errno == EAGAIN) {
            /* A terminal that nobody has open stays full, and is ready for ever. */
            if (poll(&(struct pollfd){watch_fd(input->watch), 0, 0}, 1, 0) > 0) {
                complete(next, -EPIPE);
                continue;
            }
            watch_set(input->watch, UV_WRITABLE);
            return;
        }
        if (size > 0)
            buf_consume(&next->bytes, (size_t)size);
        if (size < 0 || next->bytes.size == 0)
            complete(next, size < 0 ? -errno : 0);
    }
    if (input->closing)
        input_abort(input);
    else
        watch_set(input->watch, 0);
}

void input_init(struct input *input, int fd)
{
    *input = (struct input){.watch = fd < 0 ? NULL : watch_new(fd, 0, flush, input)};
    TAILQ_INIT(&input->writes);
}

bool input_open(const struct input *input)
{
    return input->watch && !input->closing;
}

void input_queue(struct input *input, struct input_write *write)
{
    write->input = input;
    TAILQ_INSERT_TAIL(&input->writes, write, link);
    flush(input, UV_WRITABLE);
}

void input_finish(struct input *input)
{
    input->closing = true;
    if (input->watch)
        flush(input, UV_WRITABLE);
}
