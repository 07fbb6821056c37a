/* Requests that become orders (engine/order/order.h), which this API calls operations. */
#pragma once

#include "engine/order/order.h"
#include "native-api/request.h"

/* Answers from an order that has succeeded, or fails as a handler does. */
typedef int order_renderer(struct request *request, const struct order_record *order, struct error *err);

/* Both take the arguments, which may be NULL, and need a route with ROUTE_KEYED and ROUTE_REPLAYS. They answer 404 for
 * a sandbox that is gone, and with `refusal` unless that is NULL; but not if the key is known, which gets the first
 * answer again. */
/* Answers 202 as soon as the order is stored. */
void order_accept(struct request *request, const char *verb, json_t *arguments, const struct error *refusal);
/* Waits for its end, and answers with its failure or as `render` says. */
void order_await(struct request *request, const char *verb, json_t *arguments, const struct error *refusal,
                 order_renderer *render);
