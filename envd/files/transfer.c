#include "envd/files/transfer.h"

#include "common/encoding.h"

/* Lies in front of a route's state. */
struct frame {
    const struct transfer_type *type;
    _Alignas(max_align_t) struct transfer transfer[];
};

static int status_of(int code)
{
    switch (code) {
    case EINVAL:
    case EISDIR:
    case ENOTDIR:
    case ELOOP:
    case ENAMETOOLONG:
        return 400;
    case EKEYREJECTED:
        return 401;
    case EACCES:
    case EPERM:
    case EROFS:
        return 403;
    case ENOENT:
        return 404;
    case ENOSPC:
    case EDQUOT:
        return 507;
    default:
        return 500;
    }
}

void transfer_fail(struct transfer *transfer, const struct error *err)
{
    http_reply_error(transfer->exchange, status_of(err->code), "%s", err->message);
}

static void work(void *data)
{
    struct frame *frame = data;
    if (frame->type->work(frame->transfer, &frame->transfer->error) >= 0)
        frame->transfer->error.code = 0;
}

static void progress(void *data)
{
    struct frame *frame = data;
    if (frame->transfer->offload.busy) {
        if (frame->type->meanwhile)
            frame->type->meanwhile(frame->transfer);
    } else if (frame->transfer->error.code != 0) {
        transfer_fail(frame->transfer, &frame->transfer->error);
    } else {
        frame->type->progress(frame->transfer);
    }
}

static void wake(void *data)
{
    struct frame *frame = data;
    http_wake(frame->transfer->exchange);
}

static void destroy(void *data)
{
    struct frame *frame = data;
    frame->type->done(frame->transfer);
    strv_free(frame->transfer->query);
    free(frame);
}

static void release(void *data)
{
    struct frame *frame = data;
    offload_release(&frame->transfer->offload);
}

void *transfer_begin(struct http_exchange *exchange, const struct transfer_type *type)
{
    cleanup_strv char **query = NULL;
    if (query_parse(http_request(exchange)->query, &query) < 0) {
        http_reply_error(exchange, 400, "malformed query string");
        return NULL;
    }
    for (char **pair = query; pair && *pair; pair += 2) {
        if (!words_contain("path username", *pair)) {
            http_reply_error(exchange, 400, "this release of alcove does not support the parameter '%.100s'", *pair);
            return NULL;
        }
    }
    struct frame *frame = xzalloc(sizeof(*frame) + type->size);
    frame->type = type;
    frame->transfer->exchange = exchange;
    frame->transfer->query = TAKE(query);
    frame->transfer->offload = (struct offload){.work = work, .done = wake, .destroy = destroy, .owner = frame};
    http_attach(exchange, progress, release, frame);
    return frame->transfer;
}

void transfer_offload(struct transfer *transfer)
{
    offload_start(&transfer->offload);
}

json_t *transfer_describe(const char *path, json_t *metadata)
{
    return json_pack("{s:o, s:o, s:s, s:O*}", "name", json_text(strrchr(path, '/') + 1), "path", json_text(path),
                     "type", "file", "metadata", json_object_size(metadata) > 0 ? metadata : NULL);
}
