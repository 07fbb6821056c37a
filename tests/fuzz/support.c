#include "common/file.h"
#include "common/pipe.h"
#include "fuzz.h"

#define PIECES_OF_A_LARGE_INPUT 64

struct fuzz_target *fuzz_targets;

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
    abort();
}

bool bufs_equal(const struct buf *a, const struct buf *b)
{
    return a->size == b->size && memcmp(buf_data(a), buf_data(b), a->size) == 0;
}

static void advance(struct input *input, size_t size)
{
    input->data += size;
    input->size -= size;
}

char *input_line(struct input *input)
{
    const char *end = memchr(input->data, '\n', input->size);
    size_t size = end ? (size_t)(end - input->data) : input->size;
    char *line = xstrndup(input->data, size);
    advance(input, size + (end != NULL));
    return line;
}

bool input_feed(struct input *input, bool split, struct buf *out)
{
    size_t size = input->size;
    if (size > 0 && split) {
        size_t mixed = (size * 31 + (unsigned char)input->data[size - 1]) * 2654435761U >> 16;
        size = MIN(size, 1 + mixed % (8 + size / PIECES_OF_A_LARGE_INPUT));
    }
    buf_append(out, input->data, size);
    advance(input, size);
    return size > 0;
}

void fuzz_settle(void)
{
    while (uv_run(uv_default_loop(), UV_RUN_NOWAIT) && uv_backend_timeout(uv_default_loop()) == 0)
        continue;
}

void fuzz_converse(void (*handle)(struct http_exchange *exchange, void *data), void *data, struct input input,
                   bool split, struct buf *replies)
{
    const struct http_service service = {.handle = handle, .data = data};
    struct stream *client, *server;
    pipe_new(&client, &server);
    http_serve(&service, server);
    while (input_feed(&input, split, &client->out) || client->in.size > 0) {
        buf_append(replies, buf_data(&client->in), client->in.size);
        buf_clear(&client->in);
        stream_kick(client);
        fuzz_settle();
    }
    stream_free(client);
    fuzz_settle();
}

static char *scratch;

static void remove_scratch(void)
{
    tree_remove(scratch, NULL);
}

const char *fuzz_scratch(void)
{
    if (!scratch) {
        scratch = xasprintf("%s/fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
        check(mkdtemp(scratch));
        atexit(remove_scratch);
    }
    return scratch;
}

char *fuzz_file(const char *name, struct input content)
{
    char *path = xasprintf("%s/%s", fuzz_scratch(), name);
    unlink(path); /* Over an old file, ext4 would write it to the disk at once. */
    cleanup_close int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    check(fd >= 0 && write_all(fd, content.data, content.size) >= 0);
    return path;
}
