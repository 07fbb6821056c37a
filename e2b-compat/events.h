/* Lifecycle events and webhooks, in E2B's words. */
#pragma once

#include "e2b-compat/request.h"

handler handle_list_events, handle_sandbox_events;
handler handle_create_webhook, handle_list_webhooks, handle_get_webhook, handle_update_webhook, handle_delete_webhook;

/* Adds the bit of an event type to *kinds. `name` may be NULL. */
int event_type_parse(const char *name, int64_t *kinds, struct error *err);
/* An array of names. */
json_t *event_types_render(int64_t kinds);
