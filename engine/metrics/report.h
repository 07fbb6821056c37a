/* How the engine is doing, for those who watch it. Loop thread only. */
#pragma once

#include "engine/engine.h"

/* Calls back later with all metrics, in Prometheus's text format. The callback may add to them. */
void metrics_report(struct engine *engine, void (*done)(void *data, struct buf *text), void *data);

/* Why new sandboxes should go elsewhere, or NULL. */
struct hindrance {
    const char *name, *message;
};
const struct hindrance *engine_hindrance(const struct engine *engine);

const char *engine_runtime_name(const struct engine *engine);
