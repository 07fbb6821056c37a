#include "server/cluster/canvass.h"

#include "common/http/relay.h"

#define PATIENCE SECONDS(3)
#define STRAGGLER_PATIENCE 50 /* Once the answer is known: a connection that is not waited for is lost to the pool. */
/* Of each errand. Each takes a connection to every node, and anyone can ask for a signer. */
#define UNDER_WAY_MAX 16
#define REPLY_MAX ((size_t)MIB(1))

struct question {
    struct canvass *canvass;
    char node[ID_SIZE];
    struct stream *stream; /* NULL once it is over. */
    struct http_reader reader;
    bool has_head;
    struct buf body;
};

struct canvass {
    struct peers *peers;
    enum errand errand;
    struct answers answers;
    struct timer *timer;
    size_t count, pending;
    struct question questions[];
};

static size_t under_way[ERRAND_FIND_SIGNER + 1];

static void take_answer(struct answers *answers, int status, const struct buf *text)
{
    cleanup_json json_t *body = json_loadb(buf_data(text), text->size, 0, NULL);
    if (status == 200) {
        json_object_update_recursive(answers->merged, body);
    } else if (answers->status == 0) {
        answers->status = status;
        answers->body = TAKE(body);
    }
}

static void on_news(void *data)
{
    struct question *question = data;
    struct canvass *canvass = question->canvass;
    struct stream *stream = question->stream;
    int r = question->has_head ? 1 : http_read_head(&question->reader, &stream->in, NULL);
    question->has_head = r > 0;
    if (r > 0)
        r = http_read_body(&question->reader, &stream->in, &question->body, NULL);
    stream_kick(stream);
    if (r == 0 && !stream->eof && question->body.size <= REPLY_MAX)
        return;

    if (r > 0)
        take_answer(&canvass->answers, question->reader.head.status, &question->body);
    canvass->answers.complete &= r > 0 && question->reader.head.status < 500;
    if (r > 0 && question->reader.head.keep_alive && !stream->gone)
        peers_keep(canvass->peers, question->node, stream);
    else
        stream_free(stream);
    question->stream = NULL;
    if (--canvass->pending == 0)
        timer_start(canvass->timer, 0);
    else if (canvass->errand == ERRAND_FIND_SIGNER && json_object_size(canvass->answers.merged) > 0)
        timer_hasten(canvass->timer, STRAGGLER_PATIENCE);
}

static void ask(struct question *question, const struct http_head *head, const char *waybill)
{
    struct buf *out = &question->stream->out;
    buf_printf(out, "%s %s?%s HTTP/1.1\r\n" WAYBILL_HEADER ": %s\r\n",
               streq(head->method, "HEAD") ? "GET" : head->method, head->path, head->query ?: "", waybill);
    for (const struct http_header *header = head->headers; header < head->headers + head->header_count; header++)
        if (!http_is_hop_header(header->name) && strcasecmp(header->name, WAYBILL_HEADER) != 0)
            buf_printf(out, "%s: %s\r\n", header->name, header->value);
    buf_puts(out, "\r\n");
    http_reader_expect_reply(&question->reader);
    stream_set_owner(question->stream, on_news, question);
    stream_kick(question->stream);
}

struct canvass *canvass_new(struct engine *engine, struct peers *peers, const struct http_head *head,
                            const struct waybill *waybill, enum errand errand, callback *done, void *data)
{
    if (under_way[errand] == UNDER_WAY_MAX)
        return NULL;
    under_way[errand]++;
    size_t count;
    const struct node_record *nodes = cluster_nodes(engine, &count);
    struct canvass *canvass = xzalloc(sizeof(*canvass) + count * sizeof(struct question));
    *canvass =
        (struct canvass){peers, errand, {.merged = json_object(), .complete = true}, timer_new(done, data), 0, 0};
    for (const struct node_record *node = nodes; node < nodes + count; node++) {
        if (!node_runs_sandboxes(node) || node_is_gone(node))
            continue;
        struct question *question = &canvass->questions[canvass->count++];
        *question = (struct question){.canvass = canvass, .stream = peers_connect(peers, node)};
        TEXT_COPY(question->node, node->id);
        canvass->answers.complete &= question->stream != NULL;
        canvass->pending += question->stream != NULL;
        if (question->stream)
            ask(question, head, waybill_format(waybill, errand, (char[WAYBILL_SIZE]){0}));
    }
    timer_start(canvass->timer, canvass->pending > 0 ? PATIENCE : 0);
    return canvass;
}

const struct answers *canvass_answers(struct canvass *canvass)
{
    canvass->answers.complete &= canvass->pending == 0;
    return &canvass->answers;
}

void canvass_free(struct canvass *canvass)
{
    if (!canvass)
        return;
    for (struct question *question = canvass->questions; question < canvass->questions + canvass->count; question++) {
        stream_free(question->stream);
        http_reader_done(&question->reader);
        buf_done(&question->body);
    }
    json_decref(canvass->answers.merged);
    json_decref(canvass->answers.body);
    timer_free(canvass->timer);
    under_way[canvass->errand]--;
    free(canvass);
}
