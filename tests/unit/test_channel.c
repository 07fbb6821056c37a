/* The real engine and a real sandbox, whose channel is parked and redialled while an upload, a download and a
 * command's output are all under way. Needs root. */
#include <endian.h>

#include "common/encoding.h"
#include "common/http/reader.h"
#include "container/container.h"
#include "engine_support.h"

#define FILE_SIZE ((size_t)MIB(24))
#define PARKS_MIN 50 /* In the middle of each transfer. */

/* One request to envd. `take` checks and consumes what it can of the reply's body. */
struct transfer {
    struct stream *stream;
    struct http_reader reply;
    struct buf body;
    void (*take)(struct transfer *transfer);
    size_t upload_size, uploaded, checked, parks;
    bool started, ended; /* A command's events. */
};

static struct error err;
static struct sandbox *sandbox;

static struct transfer *transfer_new(const char *head, void (*take)(struct transfer *transfer))
{
    struct transfer *transfer = xzalloc(sizeof(*transfer));
    transfer->stream = engine_dial(&sandbox->record);
    transfer->take = take;
    http_reader_expect_reply(&transfer->reply);
    buf_puts(&transfer->stream->out, head);
    return transfer;
}

static void transfer_free(struct transfer *transfer)
{
    stream_free(transfer->stream);
    http_reader_done(&transfer->reply);
    buf_done(&transfer->body);
    free(transfer);
}

/* Moves a random amount each way, and often nothing, so that parks find the windows full as well as empty. */
static void advance(struct transfer *transfer)
{
    struct stream *stream = transfer->stream;
    require(!stream->broken);
    if (transfer->reply.complete || random_below(2) == 0)
        return;
    stream_kick(stream);
    size_t size = random_below(KIB(128));
    size = stream_congested(stream) ? 0 : MIN(size, transfer->upload_size - transfer->uploaded);
    pattern_append(&stream->out, transfer->uploaded, size);
    transfer->uploaded += size;

    if (!transfer->reply.in_body)
        require_ok(http_read_head(&transfer->reply, &stream->in, &err), err);
    if (!transfer->reply.in_body)
        return;
    require_int(transfer->reply.head.status, 200);
    cleanup_buf struct buf piece = {0};
    size = random_below(KIB(128));
    buf_append(&piece, buf_data(&stream->in), MIN(size, stream->in.size));
    buf_consume(&stream->in, piece.size);
    require_ok(http_read_body(&transfer->reply, &piece, &transfer->body, &err), err);
    require_int(piece.size, 0);
    if (transfer->take)
        transfer->take(transfer);
}

static void check_bytes(struct transfer *transfer, struct buf *bytes)
{
    require(pattern_follows(buf_data(bytes), transfer->checked, bytes->size));
    transfer->checked += bytes->size;
    buf_clear(bytes);
}

static void take_file(struct transfer *transfer)
{
    check_bytes(transfer, &transfer->body);
}

static void take_event(struct transfer *transfer, const json_t *event)
{
    const char *text = json_get_string(json_object_get(event, "data"), "stdout");
    require(!transfer->ended);
    if (!transfer->started) {
        require(json_object_get(event, "start"));
        transfer->started = true;
    } else if (text) {
        cleanup_buf struct buf bytes = {0};
        require_int(base64_decode(&bytes, text, strlen(text)), 0);
        check_bytes(transfer, &bytes);
    } else {
        require_text(json_get_string(json_object_get(event, "end"), "status"), "exit status 0");
        transfer->ended = true;
    }
}

static void take_frames(struct transfer *transfer)
{
    struct buf *body = &transfer->body;
    for (uint32_t size; body->size >= 5; buf_consume(body, 5 + size)) {
        memcpy(&size, buf_data(body) + 1, sizeof(size));
        size = be32toh(size);
        if (body->size < 5 + size)
            return;
        cleanup_json json_t *message = NULL;
        require_ok(json_parse_object(buf_data(body) + 5, size, &message, &err), err);
        if (buf_data(body)[0] == 0)
            take_event(transfer, json_object_get(message, "event"));
        else
            require(transfer->ended && json_object_size(message) == 0);
    }
}

static struct transfer *upload(const char *path)
{
    cleanup_free char *head = xasprintf("POST /files?path=%s HTTP/1.1\r\nContent-Type: application/octet-stream\r\n"
                                        "Content-Length: %zu\r\n\r\n",
                                        path, FILE_SIZE);
    struct transfer *transfer = transfer_new(head, NULL);
    transfer->upload_size = FILE_SIZE;
    return transfer;
}

static struct transfer *download(const char *path)
{
    cleanup_free char *head = xasprintf("GET /files?path=%s HTTP/1.1\r\n\r\n", path);
    return transfer_new(head, take_file);
}

static struct transfer *cat(const char *path)
{
    cleanup_free char *message = xasprintf("{\"process\": {\"cmd\": \"/bin/cat\", \"args\": [\"%s\"]}}", path);
    cleanup_free char *head =
        xasprintf("POST /process.Process/Start HTTP/1.1\r\nContent-Type: application/connect+json\r\n"
                  "Content-Length: %zu\r\n\r\n",
                  5 + strlen(message));
    struct transfer *transfer = transfer_new(head, take_frames);
    buf_append(&transfer->stream->out, (char[]){0, 0, 0, 0, (char)strlen(message)}, 5);
    buf_puts(&transfer->stream->out, message);
    return transfer;
}

static struct guest_ref guest(void)
{
    return (struct guest_ref){&container_runtime, sandbox->guest};
}

static void park(void)
{
    channel_expect_park(sandbox->channel);
    require_ok(control_park(guest(), false, clock_monotonic() + SECONDS(30), &err), err);
}

static void redial(void)
{
    uint32_t epoch;
    require_ok(control_open(guest(), false, &epoch, clock_monotonic() + SECONDS(30), &err), err);
    channel_open(sandbox->channel, guest(), epoch);
}

/* Returns whether any is unfinished. */
static bool advance_all(struct transfer **transfers, size_t rounds)
{
    for (; rounds > 0; rounds--) {
        for (struct transfer **transfer = transfers; *transfer; transfer++)
            advance(*transfer);
        wait_a_turn();
    }
    while (*transfers && (*transfers)->reply.complete)
        transfers++;
    return *transfers;
}

/* Takes the transfers, up to a NULL. They were made while parked, and it leaves the channel so. */
static void run_with_parks(struct transfer **transfers)
{
    int64_t deadline = clock_monotonic() + SECONDS(60);
    for (bool unfinished = true; unfinished;) {
        require(clock_monotonic() < deadline);
        redial();
        advance_all(transfers, random_below(8));
        park();
        for (struct transfer **t = transfers; *t; t++)
            (*t)->parks += (*t)->uploaded + (*t)->checked > 0 && (*t)->uploaded + (*t)->checked < FILE_SIZE;
        unfinished = advance_all(transfers, random_below(3));
    }
    for (struct transfer **t = transfers; *t; t++) {
        require_int((*t)->uploaded + (*t)->checked, FILE_SIZE);
        require((*t)->parks >= PARKS_MIN && (*t)->started == (*t)->ended);
        transfer_free(*t);
    }
}

TEST(channel, parks_in_mid_transfer_lose_and_repeat_nothing)
{
    open_engine();
    sandbox = create_sandbox();

    random_seed(1);
    park();
    run_with_parks((struct transfer *[]){upload("/tmp/first"), NULL});
    run_with_parks((struct transfer *[]){upload("/tmp/second"), download("/tmp/first"), cat("/tmp/first"), NULL});
    run_with_parks((struct transfer *[]){download("/tmp/second"), NULL});

    close_engine();
}
