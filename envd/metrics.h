/* The guest's use of CPU, memory and disk. */
#pragma once

#include "common/json.h"

/* The object of GET /metrics. CPU use is the average since the previous sample. */
json_t *metrics_sample(void);
/* After a time in which nothing ran: the next average begins then. */
void metrics_skip_to(int64_t time);
