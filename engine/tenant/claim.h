/* What one change asks of a tenant's quotas. Any thread. */
#pragma once

#include "common/error.h"
#include "engine/tenant/record.h"

/* What counts against each quota but the rate. */
struct holdings {
    int64_t of[QUOTA_COUNT];
};

struct quota_claim {
    bool limited; /* Else it needs no check, and the rest may be unset. */
    char tenant_name[LABEL_SIZE];
    int64_t limits[QUOTA_COUNT]; /* NO_QUOTA also for what does not grow. */
    struct holdings wants;
    int64_t volume_mib; /* What each volume counts for. */
};

/* Fails with -EDQUOT unless it fits beside `others`. */
int claim_check(const struct quota_claim *claim, const struct holdings *others, struct error *err);
/* Fails with -EMFILE. */
int claim_refuse_request(const char *tenant_name, int64_t rate, struct error *err);
