/* An order is a change to a sandbox that its client does not wait for, but looks up later. It is stored before it is
 * acknowledged, and carried out in its turn as one or more operations with nothing in between. Its end is stored before
 * anyone sees it, or as soon as the database allows, and a server that finds it open does what is left. Loop thread
 * only.
 *
 * A record that is handed out is valid until the callback returns. */
#pragma once

#include "engine/engine.h"
#include "engine/order/record.h"

struct order_request {
    const char *tenant;
    const char *sandbox; /* Not for a create. */
    const char *verb;
    json_t *arguments; /* May be NULL. */
    struct idempotency idempotency;
    const struct error *refusal; /* If set, it is the answer unless the key is known. */
};

/* It has either an order or an error. */
typedef void order_callback(void *data, const struct order_record *order, const struct error *error);

/* Calls back later, with the new order or the one that the key stands for. A wake joins one that is last in line.
 * EEXIST: the key was used for another request. ENOENT: there is no such sandbox. EMFILE: it has too many orders. */
void order_place(struct engine *engine, const struct order_request *request, order_callback *done, void *data);
/* May call back before it returns. The error is ENOENT if the tenant has none with that id. */
void order_find(struct engine *engine, const char *tenant, const char *id, order_callback *done, void *data);

/* Oldest first. Operations that changed the sandbox's state for anyone else are among them, as orders of their own. */
typedef void order_list_callback(void *data, const struct order_record *orders, size_t count,
                                 const struct error *error);
void order_history(struct engine *engine, const char *tenant, const char *sandbox, order_list_callback *done,
                   void *data);

/* The verb of the order that a sandbox is carrying out, or NULL. */
const char *order_under_way(const struct sandbox_record *sandbox);

/* Is told whenever one of a sandbox's orders is placed, begins or ends. It may be cancelled from its own callback. */
struct order_watch {
    char sandbox[ID_SIZE];
    void (*on_change)(void *data, const struct order_record *order);
    void *data;
    struct engine *engine; /* Set while it watches. */
    TAILQ_ENTRY(order_watch) link;
};

void order_watch(struct engine *engine, struct order_watch *watch);
void order_watch_cancel(struct order_watch *watch);

/* The engine's. */
struct order_book {
    TAILQ_HEAD(order_list, order) known; /* All that are open and the latest that have ended, oldest first. */
    size_t ended;
    TAILQ_HEAD(, order_watch) watches;
};
