#include "engine/image/login.h"

#include "common/clock.h"
#include "common/encoding.h"
#include "engine/secret/remote.h"
#include "engine/secret/wipe.h"

#define AWS_TIMEOUT SECONDS(20)

char *login_basic(const char *username, const char *password)
{
    cleanup_wiped_text char *pair = xasprintf("%s:%s", username, password);
    cleanup_wiped_buf struct buf encoded = {0};
    base64_encode(&encoded, pair, strlen(pair));
    return xasprintf("Basic %s", buf_string(&encoded));
}

static char *ecr_url(const char *region)
{
    cleanup_free char *own = web_endpoint(getenv("AWS_ENDPOINT_URL_ECR") ?: getenv("AWS_ENDPOINT_URL"));
    return own ? xasprintf("%s/", own)
               : xasprintf("https://api.ecr.%s.amazonaws.com%s/", region, startswith(region, "cn-") ? ".cn" : "");
}

static int ask_ecr(struct web *web, const json_t *credentials, char **ret, struct error *err)
{
    const char *key_id = json_get_string(credentials, "aws_access_key_id");
    const char *secret = json_get_string(credentials, "aws_secret_access_key");
    const char *region = json_get_string(credentials, "aws_region");
    if (isempty(key_id) || !web_word_valid(key_id) || isempty(secret) || !web_region_valid(region))
        return error_say(err, EINVAL, "AWS needs an access key id, its secret, and a region such as eu-west-1");

    cleanup_free char *url = ecr_url(region);
    cleanup_wiped_json json_t *body = NULL;
    CLEANUP(curl_slist_free_all) struct curl_slist *headers = NULL;
    web_add_header(&headers, "Content-Type", "application/x-amz-json-1.1");
    web_add_header(&headers, "X-Amz-Target", "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken");
    CURL *curl = web_borrow(web);
    web_sign(curl, region, "ecr", key_id, secret);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, "{}");
    int status = remote_call(curl, url, headers, clock_monotonic() + AWS_TIMEOUT, &body, err);
    web_return(web, curl);
    if (status < 0)
        return error_wrap(err, status, "ask AWS for a token");

    /* The token is "AWS:password", and encoded already. An error's message can repeat the request. */
    const json_t *grant = json_array_get(json_object_get(body, "authorizationData"), 0);
    const char *token = json_get_string(grant, "authorizationToken");
    if (status != 200 || isempty(token) || !web_word_valid(token))
        return error_say(err, EACCES, "AWS gives no token for these credentials: %.100s, with HTTP status %d",
                         json_get_string(body, "__type") ?: "no reason", status);
    *ret = xasprintf("Basic %s", token);
    return 0;
}

int login_resolve(struct web *web, const json_t *credentials, char **ret, struct error *err)
{
    if (json_object_get(credentials, "aws_access_key_id"))
        return ask_ecr(web, credentials, ret, err);
    const char *account = json_get_string(credentials, "gcp_service_account");
    const char *username = account ? "_json_key" : json_get_string(credentials, "username");
    const char *password = account ?: json_get_string(credentials, "password");
    if (!username || !password)
        return error_say(err, EINVAL, "the registry's credentials lack a username or a password");
    *ret = login_basic(username, password);
    return 0;
}
