/* Changing what a sandbox may reach. The gateway has the new policy before it is stored, and a server that dies between
 * the two gives it the stored one again. */
#include "egress/policy.h"
#include "engine/lifecycle/steps.h"

static void begin(struct operation *operation)
{
    /* The two change places, since `before` only borrows the old one. */
    json_t *old = operation->record.policy;
    operation->record.policy = operation->policy;
    operation->policy = old;
}

static int apply(struct operation *operation, struct error *err)
{
    return egress_set_policy(operation->engine->egress, operation->record.slot, operation->record.policy, err);
}

static void undo(struct operation *operation)
{
    struct error err;
    if (egress_set_policy(operation->engine->egress, operation->record.slot, operation->before.policy, &err) < 0)
        log_error("sandbox %s: %s", operation->record.id, err.message);
}

static const struct operation_type policy_type = {
    .name = "update the network",
    .event = EVENT_UPDATE,
    .steps = (const struct step[]){{"apply the policy", apply, undo}, {0}},
    .crew = CREW_SAVERS,
    .synced = true,
    .message = "Network policy changed",
    .begin = begin,
};

int engine_set_policy(const struct sandbox_record *sandbox, json_t *policy, struct completion completion,
                      struct error *err)
{
    /* A profile that it has may have vanished since, and that must not keep its policy from being tightened. */
    cleanup_json json_t *checked = json_copy(policy);
    if (json_equal(json_object_get(policy, "profiles"), json_object_get(sandbox->policy, "profiles")))
        json_object_del(checked, "profiles");
    int r = policy_check(checked, egress_settings(sandbox_of(sandbox)->engine->egress), err);
    if (r >= 0)
        operation_submit(sandbox_of(sandbox), &policy_type, completion)->policy = json_incref(policy);
    return r;
}
