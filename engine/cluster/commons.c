/* A sandbox that moves must find the same authority at the gateway, and a token must be good on every node. So the
 * files that one host keeps to itself are settings here, sealed with the cluster's key: base64 of a record as in
 * engine/cipher.h, under the file's name. */
#include <fcntl.h>
#include <libgen.h>

#include "common/authority.h"
#include "common/encoding.h"
#include "common/file.h"
#include "engine/cluster/internal.h"
#include "engine/secret/seal.h"

static const struct common {
    const char *name, *title; /* The second is that of an authority. */
} commons[] = {
    {DATA_SECRETS "/key", NULL},
    {DATA_API_KEY, NULL},
    {DATA_SECRETS "/identity.pem", "alcove identity"},
    {DATA_NETWORK "/authority.pem", "alcove gateway"},
    {DATA_TLS "/authority.pem", "alcove server"},
    {DATA_CLUSTER "/authority.pem", "alcove cluster"},
};

static char *seal_text(const struct cipher_key *key, const char *name, const char *text)
{
    size_t size = strlen(text);
    cleanup_free char *record = xzalloc(size + CIPHER_OVERHEAD);
    cleanup_buf struct buf sealed = {0};
    memcpy(record + CIPHER_NONCE_SIZE, text, size + 1);
    if (!cipher_encrypt(key, name, record, size))
        abort();
    base64_encode(&sealed, record, size + CIPHER_OVERHEAD);
    return buf_take_string(&sealed);
}

static char *unseal_text(const struct cipher_key *key, const char *name, const char *sealed)
{
    cleanup_buf struct buf record = {0};
    if (base64_decode(&record, sealed, strlen(sealed)) < 0 || record.size < CIPHER_OVERHEAD ||
        !cipher_decrypt(key, name, buf_data(&record), record.size - CIPHER_OVERHEAD))
        return NULL;
    return xstrndup(buf_data(&record) + CIPHER_NONCE_SIZE, record.size - CIPHER_OVERHEAD);
}

static int read_or_make(const struct common *common, const char *path, char **ret, struct error *err)
{
    if (common->title)
        return authority_load_or_make(path, common->title, ret, err);
    if (streq(common->name, DATA_API_KEY))
        return keyring_read_or_make(path, ret, err);
    int r = seal_load_key(path, true, &(struct cipher_key){0}, err);
    return r < 0 ? r : file_read(AT_FDCWD, path, ret, err);
}

/* `chosen`, unless it is NULL, replaces what the cluster has. */
static int share(struct store *store, const struct cipher_key *key, const struct common *common, const char *path,
                 const char *chosen, char **ret, struct error *err)
{
    cleanup_free char *directory = xstrdup(path), *sealed = NULL, *own = NULL;
    int r = dir_make(dirname(directory), 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = store_share_setting(store, common->name, NULL, false, &sealed, err);
    if (r >= 0 && !sealed && !chosen)
        r = read_or_make(common, path, &own, err);
    if (r >= 0 && (!sealed || chosen)) {
        cleanup_free char *offer = seal_text(key, common->name, chosen ?: own);
        free(TAKE(sealed));
        r = store_share_setting(store, common->name, offer, chosen, &sealed, err);
    }
    if (r < 0)
        return r;
    *ret = unseal_text(key, common->name, sealed);
    if (!*ret)
        return error_say(err, EKEYREJECTED, "cluster.key_file is not the key of the cluster in that database");
    cleanup_free char *line = xasprintf("%s\n", *ret);
    return file_replace(path, 0600, line, strlen(line), err);
}

/* The first proves the key, before a chosen one could be sealed with a wrong one. */
int commons_share(struct store *store, const struct datadir *datadir, const char *key_file, const char *chosen_key,
                  char **ret_authority, struct error *err)
{
    struct cipher_key key;
    cleanup_free char *text = NULL;
    int r = cipher_read_key(key_file, CLUSTER_KEY_DOMAIN, &key, err);
    for (const struct common *common = commons; r >= 0 && common < commons + ARRAY_SIZE(commons); common++) {
        cleanup_free char *path = datadir_path(datadir, common->name);
        free(TAKE(text));
        r = share(store, &key, common, path, streq(common->name, DATA_API_KEY) ? chosen_key : NULL, &text, err);
    }
    explicit_bzero(&key, sizeof(key));
    if (r >= 0)
        *ret_authority = TAKE(text);
    return r;
}
