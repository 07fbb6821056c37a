/* Applies the settings anew to a running server: all that can change while it runs, or nothing. Loop thread only. */
#pragma once

#include "e2b-compat/e2b.h"
#include "server/certificate.h"

struct reloader {
    const struct config *first;   /* What a restart is needed to leave behind. */
    const struct config *current; /* The same, until a reload has succeeded. */
    struct e2b *e2b;
    struct native *native;
    struct certificate *certificate; /* NULL unless it is the operator's. */

    /* Of a reload that is under way. */
    struct config *fresh;
    struct certificate *fresh_certificate;
    reload_callback *done;
    void *data;
};

/* As native_server.reload. It logs the outcome, and `done` may be NULL. A file that is refused is -EINVAL. */
int reloader_run(void *self, reload_callback *done, void *data, struct error *err);
/* Only the operator's certificate, from the files that it came from. */
int reloader_renew_certificate(struct reloader *reloader, struct error *err);
/* Once the engine has closed. */
void reloader_done(struct reloader *reloader);
