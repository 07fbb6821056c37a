#include "engine/secret/secrets.h"

struct secrets {
    struct store *store;
};

int secrets_open(const json_t *settings, const char *issuer, const struct datadir *datadir, struct store *store,
                 struct secrets **ret, struct error *err)
{
    if (settings)
        return error_say(err, ENOTSUP, "this release of alcove does not support secrets");
    *ret = xzalloc(sizeof(**ret));
    (*ret)->store = store;
    return 0;
}

bool secrets_busy(const struct secrets *secrets)
{
    return false;
}

void secrets_close(struct secrets *secrets)
{
    free(secrets);
}

void secrets_resolve(struct secrets *secrets, const struct secret_demand *demand, secrets_callback *done, void *data)
{
    done(data, NULL, &(struct error){EACCES, "this release of alcove does not support secrets"});
}
