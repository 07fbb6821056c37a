/* What an API needs to know to read and show policies. Loop thread only. */
#pragma once

#include "egress/policy.h"
#include "engine/engine.h"

const struct settings *engine_network_settings(const struct engine *engine);
/* Some sandbox whose rules name that secret, or NULL. */
const struct sandbox_record *engine_find_user(const struct engine *engine, const struct secret_record *secret);
