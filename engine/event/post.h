/* One POST to a URL that a tenant chose, within what the operator's network settings allow. No error shows any part of
 * the URL, which may be a secret. Any thread. */
#pragma once

#include <stdatomic.h>

#include "egress/settings.h"
#include "engine/web.h"

/* All that can be told without a lookup. Fails with -EINVAL for a bad URL, and with -EPERM for one that is blocked. */
int post_check_url(const struct settings *settings, const char *url, struct error *err);
/* Fails with -EPERM unless a name, which may be NULL, may be reached at that address. */
int post_check_address(const struct settings *settings, const char *name, uint32_t address, uint16_t port,
                       struct error *err);

struct post {
    const struct settings *settings;
    const char *url;
    char *const *headers; /* Names and values in turn. */
    const struct buf *body;
    const atomic_bool *cancelled;
};

/* Blocks. Succeeds if the status is 2xx. Fails with -EPERM if it is blocked, and with -ECANCELED. */
int post_send(struct web *web, const struct post *post, struct error *err);
