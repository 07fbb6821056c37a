/* What the process counts as it goes, and Prometheus's text format. A label's value is a word of ours or a tenant's
 * name, never something that a client sent: so none needs escaping, and their number is bounded. Loop thread only. */
#pragma once

#include "common/buf.h"

enum metric {
    METRIC_REQUESTS,
    METRIC_REQUEST_DURATION,
    METRIC_OPERATION_DURATION,
    METRIC_OPERATION_FAILURES,
    METRIC_ADMISSION_REFUSALS,
    METRIC_WARM_CLAIMS,
    METRIC_EGRESS_DENIALS,
    METRIC_BUILDS,
    METRIC_WEBHOOK_ATTEMPTS,
    METRIC_WEBHOOK_DROPS,
    METRIC_COUNT
};

/* Adds to a counter, or gives a histogram one duration in microseconds. The values of its labels follow. */
void metric_add(enum metric metric, int64_t amount, ...);
void metrics_write_counted(struct buf *out);

/* Begins a family. `name` lacks the common prefix. */
void metric_describe(struct buf *out, const char *name, const char *type, const char *help);
/* `labels` is what goes between the braces, and may be empty. */
void metric_write(struct buf *out, const char *name, const char *labels, int64_t value);
