/* What a sandbox takes of the host. All is read outside the guest, so it neither counts as use nor can be forged. Loop
 * thread only. */
#pragma once

#include "egress/egress.h"
#include "engine/engine.h"

struct figures {
    struct usage usage;
    struct traffic traffic;
};

struct reading;

/* Gets one or the other. The error is EBUSY if the sandbox has no guest. */
typedef void reading_callback(void *data, const struct figures *figures, const struct error *error);

/* Calls back later, unless it is cancelled first. */
struct reading *reading_start(const struct sandbox_record *sandbox, reading_callback *done, void *data);
void reading_cancel(struct reading *reading);
