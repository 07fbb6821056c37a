#include "engine/tenant/claim.h"

#include <inttypes.h>

#include "engine/tenant/tenants.h"

int claim_check(const struct quota_claim *claim, const struct holdings *others, struct error *err)
{
    for (enum quota quota = 0; claim->limited && quota < QUOTA_COUNT; quota++) {
        int64_t total = others->of[quota] + claim->wants.of[quota];
        if (claim->limits[quota] != NO_QUOTA && total > claim->limits[quota])
            return error_say(err, EDQUOT,
                             "the quota of tenant '%s' is reached: %s is %" PRId64 ", and this would make it %" PRId64,
                             claim->tenant_name, quota_names[quota], claim->limits[quota], total);
    }
    return 0;
}

int claim_refuse_request(const char *tenant_name, int64_t rate, struct error *err)
{
    return error_say(err, EMFILE, "the quota of tenant '%s' is reached: requests_per_second is %" PRId64, tenant_name,
                     rate);
}
