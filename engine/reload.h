/* The engine's options, apart from its start: checking them, and changing them while it runs. */
#pragma once

#include "engine/engine.h"

/* Finds what engine_open() would refuse in them. It changes nothing, opens no database and reaches no service. */
int engine_check_options(const struct engine_options *options, struct error *err);

/* Whether engine_reload() takes the member at that offset. It also takes `network` and the aliases. */
bool engine_option_reloads(size_t offset);
/* Takes all of those, or none. The options must have been checked, and must last until another reload has succeeded.
 * One at a time, on the loop. By the completion, the flows that are now refused have been cut. */
void engine_reload(struct engine *engine, const struct engine_options *options, struct completion completion);
