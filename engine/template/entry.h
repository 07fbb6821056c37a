/* Templates that were entered by name ahead of their first build, each with a description. Most have no entry, and are
 * known only by their releases. Loop thread only. */
#pragma once

#include "engine/engine.h"

#define DESCRIPTION_MAX 4096

/* By name, {"description", "created_at"}. NULL if the tenant has none. */
const json_t *template_entries(const struct engine *engine, const char *tenant);
/* Fails at once with -EINVAL for a bad name, -EBUSY for one that is taken, or -EDQUOT. */
int template_enter(struct engine *engine, const char *tenant, const char *name, const char *description,
                   struct completion completion, struct error *err);
/* After its row is gone. */
void template_forget_entry(struct engine *engine, const char *tenant, const char *name);
