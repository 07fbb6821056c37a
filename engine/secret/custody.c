/* The key is made at its first use. That happens on the secrets' one writer, so that two cannot be made at once. */
#include "engine/secret/custody.h"

#include "engine/secret/internal.h"
#include "engine/secret/wipe.h"

struct sealing {
    struct secrets *secrets;
    struct cipher_key key;
    struct secret_record record;
    char *value;
    struct error error;
    custody_callback *done;
    void *data;
};

/* No secret has the version 0. */
static struct secret_record stand_in(const char *tenant, const char *id, const char *sealed)
{
    struct secret_record record = {.sealed = (char *)sealed};
    TEXT_COPY(record.tenant, tenant);
    TEXT_COPY(record.id, id);
    return record;
}

static void seal(void *data)
{
    struct sealing *sealing = data;
    struct error err = sealing->error;
    int r = -err.code;
    if (r >= 0 && isempty(sealing->key.fingerprint))
        r = seal_load_key(sealing->secrets->key_path, true, &sealing->key, &err);
    if (r >= 0)
        r = seal_value(&sealing->key, &sealing->record, sealing->value, &err);
    if (r < 0)
        sealing->error = err;
}

static void on_sealed(void *data)
{
    cleanup_free struct sealing *sealing = data;
    bool failed = sealing->error.code != 0;
    if (!failed)
        sealing->secrets->key = sealing->key;
    sealing->done(sealing->data, sealing->record.sealed, failed ? &sealing->error : NULL);
    explicit_bzero(&sealing->key, sizeof(sealing->key));
    free(sealing->record.sealed);
    wipe_text(sealing->value);
}

void custody_seal(struct secrets *secrets, const char *tenant, const char *id, const char *value,
                  custody_callback *done, void *data)
{
    struct sealing *sealing = xzalloc(sizeof(*sealing));
    *sealing = (struct sealing){secrets, secrets->key, stand_in(tenant, id, NULL), xstrdup(value), {0}, done, data};
    secrets_check_key(secrets, &sealing->error);
    workers_run(secrets->writer, seal, on_sealed, sealing);
}

char *custody_open(const struct secrets *secrets, const char *tenant, const char *id, const char *sealed)
{
    struct secret_record record = stand_in(tenant, id, sealed);
    return seal_open(&secrets->key, &record);
}
