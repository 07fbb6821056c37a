#include "native-api/network.h"

const struct field policy_fields[] = {{0}};
const struct route network_routes[] = {{0}};

int network_read_create(struct request *request, json_t *policy, json_t **ret, struct error *err)
{
    return policy ? error_say(err, ENOTSUP, "policies are not served") : 0;
}

int network_read_update(struct request *request, const struct sandbox_record *sandbox, json_t *policy, json_t **ret,
                        struct error *err)
{
    return error_say(err, ENOTSUP, "policies are not served");
}
