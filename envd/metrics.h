/* The guest's use of CPU, memory and disk. */
#pragma once

#include "common/json.h"

/* The object of GET /metrics. CPU use is the average since the previous sample. */
json_t *metrics_sample(void);
