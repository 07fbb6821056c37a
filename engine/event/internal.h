/* What webhook.c, which keeps the webhooks, shares with courier.c, which delivers to them. */
#pragma once

#include "engine/event/post.h"
#include "engine/event/webhook.h"
#include "engine/internal.h"

struct webhook {
    struct webhook_status status; /* First, so that a pointer to one is a pointer to the other. */
    struct engine *engine;
    struct timer *timer;
    struct round *round; /* While a worker has it. */
    int64_t rest_until;  /* Monotonic. */
    TAILQ_ENTRY(webhook) link;
};

struct webhooks {
    TAILQ_HEAD(, webhook) all;
    struct web *web;
};

void courier_begin_round(void *data); /* The timer's callback. */
/* Says that the webhook may be owed more. */
void courier_call(struct webhook *webhook);
/* Cuts short the attempt under way, if any. It will be made again. */
void courier_interrupt(struct webhook *webhook);
/* Likewise, for a webhook that is about to be freed. */
void courier_dismiss(struct webhook *webhook);
