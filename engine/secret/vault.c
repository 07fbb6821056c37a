/* HashiCorp Vault's key-value engine, version 2. It reads a secret's latest version. */
#include "common/file.h"
#include "engine/secret/backend.h"
#include "engine/secret/remote.h"

struct vault {
    struct web *web;
    char *address, *namespace, *ca_file;
    char *token_file, *token;
};

static void vault_close(void *state)
{
    struct vault *vault = state;
    web_close(vault->web);
    free(vault->address);
    free(vault->namespace);
    free(vault->ca_file);
    free(vault->token_file);
    wipe_text(vault->token);
    free(vault);
}

DEFINE_CLEANUP(struct vault *, vault_close)

/* The file is read for each request, since Vault Agent replaces it as tokens expire. */
static int read_token(const struct vault *vault, char **ret, struct error *err)
{
    cleanup_wiped_text char *token = vault->token_file ? NULL : xstrdup(vault->token);
    int r = vault->token_file ? file_read(AT_FDCWD, vault->token_file, &token, err) : 0;
    if (r < 0)
        return error_wrap(err, r, "Vault's token");
    if (isempty(token) || !web_word_valid(token))
        return error_say(err, EINVAL, "Vault needs a token of one word, in secrets.vault.token_file or VAULT_TOKEN");
    *ret = TAKE(token);
    return 0;
}

static int vault_open(const json_t *settings, void **ret_state, struct error *err)
{
    const json_t *section = json_object_get(settings, "vault");
    CLEANUP(vault_close) struct vault *vault = xzalloc(sizeof(*vault));
    vault->address = web_endpoint(remote_setting(section, "address", "VAULT_ADDR"));
    vault->namespace = xstrdup(remote_setting(section, "namespace", "VAULT_NAMESPACE"));
    vault->ca_file = xstrdup(remote_setting(section, "ca_file", "VAULT_CACERT"));
    vault->token_file = xstrdup(json_get_string(section, "token_file"));
    vault->token = xstrdup(getenv("VAULT_TOKEN"));
    if (!vault->address)
        return error_say(
            err, EINVAL,
            "secrets.vault.address or VAULT_ADDR must be an http:// or https:// URL with no user or query");
    if (vault->namespace && !web_word_valid(vault->namespace))
        return error_say(err, EINVAL, "secrets.vault.namespace holds a space or a control character");
    if (vault->ca_file && access(vault->ca_file, R_OK) < 0)
        return error_set(err, errno, "secrets.vault.ca_file: %s", vault->ca_file);

    cleanup_wiped_text char *token = NULL;
    int r = read_token(vault, &token, err);
    if (r >= 0)
        r = web_open(&vault->web, err);
    if (r >= 0)
        *ret_state = TAKE(vault);
    return r;
}

static int vault_read(void *state, const struct source *source, int64_t deadline, char **ret, struct error *err)
{
    const struct vault *vault = state;
    cleanup_wiped_text char *token = NULL;
    if (read_token(vault, &token, err) < 0)
        return -EAGAIN;
    CLEANUP(curl_slist_free_all) struct curl_slist *headers = NULL;
    web_add_header(&headers, "X-Vault-Token", token);
    web_add_header(&headers, "X-Vault-Request", "true"); /* A Vault Proxy may insist on it. */
    if (vault->namespace)
        web_add_header(&headers, "X-Vault-Namespace", vault->namespace);
    int mount = (int)strcspn(source->place, "/");
    cleanup_free char *url =
        xasprintf("%s/v1/%.*s/data%s", vault->address, mount, source->place, source->place + mount);

    CURL *curl = web_borrow(vault->web);
    if (vault->ca_file) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, vault->ca_file);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    cleanup_wiped_json json_t *body = NULL;
    int status = remote_call(curl, url, headers, deadline, &body, err);
    web_return(vault->web, curl);
    if (status < 0)
        return status;
    if (status == 404)
        return error_say(err, ENOENT, "Vault has no such secret in a KV version 2 engine, or it is deleted");
    if (status == 403)
        return error_say(err, EACCES, "Vault refuses the token, or its policy does not allow this");
    if (status != 200 || !body)
        return error_say(err, EAGAIN, "Vault gave no secret, with HTTP status %d", status);
    return remote_field(json_object_get(json_object_get(body, "data"), "data"), source->field, ret, err);
}

const struct secret_backend vault_backend = {vault_open, vault_close, vault_read};
