#include "native-api/orders.h"

#include "native-api/operation_render.h"
#include "native-api/values.h"

/* Most creates end well within this, and their clients then need not poll. */
#define CREATE_PATIENCE SECONDS(1)

struct waiting {
    struct request *request;
    order_renderer *render; /* NULL to answer 202. */
    char order[ID_SIZE];
    struct order_watch watch;
    struct timer *patience;
};

static void waiting_free(struct waiting *waiting)
{
    order_watch_cancel(&waiting->watch);
    timer_free(waiting->patience);
    free(waiting);
}

/* Takes the operation, which may be NULL. */
static void answer_accepted(struct waiting *waiting, json_t *operation)
{
    reply_json(waiting->request, 202,
               json_pack("{s:o, s:o, s:o*}", "operation_id", json_id("op_", waiting->order), "sandbox_id",
                         json_id("sbx_", waiting->watch.sandbox), "operation", operation));
    waiting_free(waiting);
}

static void on_impatience(void *data)
{
    answer_accepted(data, NULL);
}

static void on_change(void *data, const struct order_record *order)
{
    struct waiting *waiting = data;
    if (order->finished_at == 0 || !streq(order->id, waiting->order))
        return;
    if (!waiting->render) {
        answer_accepted(waiting, render_operation(order));
        return;
    }
    struct error err;
    error_format(&err, (int)order->code, false, "%s", order->failure);
    if (order->code != 0 || waiting->render(waiting->request, order, &err) < 0)
        reply_error(waiting->request, &err);
    waiting_free(waiting);
}

static void on_placed(void *data, const struct order_record *order, const struct error *error)
{
    struct waiting *waiting = data;
    struct request *request = waiting->request;
    if (!order) {
        struct error err = *error;
        if (err.code == ENOENT && !isempty(request->sandbox) && !request_sandbox(request))
            (void)refuse_missing_sandbox(request, &err);
        reply_error(request, &err);
        waiting_free(waiting);
        return;
    }
    TEXT_COPY(waiting->order, order->id);
    TEXT_COPY(waiting->watch.sandbox, order->sandbox);
    if (!waiting->render && !streq(order->verb, "create")) {
        answer_accepted(waiting, NULL);
        return;
    }
    if (!waiting->render) {
        waiting->patience = timer_new(on_impatience, waiting);
        timer_start(waiting->patience, CREATE_PATIENCE);
    }
    order_watch(request->engine, &waiting->watch);
    on_change(waiting, order);
}

void order_await(struct request *request, const char *verb, json_t *arguments, const struct error *refusal,
                 order_renderer *render)
{
    struct waiting *waiting = xzalloc(sizeof(*waiting));
    *waiting =
        (struct waiting){.request = request, .render = render, .watch = {.on_change = on_change, .data = waiting}};
    struct order_request order = {
        request->tenant, request->sandbox, verb, arguments, {request->key, request->fingerprint}, refusal,
    };
    order_place(request->engine, &order, on_placed, waiting);
    json_decref(arguments);
}

void order_accept(struct request *request, const char *verb, json_t *arguments, const struct error *refusal)
{
    order_await(request, verb, arguments, refusal, NULL);
}
