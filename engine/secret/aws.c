/* AWS Secrets Manager's GetSecretValue. Credentials come from the settings or the environment, and nowhere else. */
#include "engine/secret/backend.h"
#include "engine/secret/remote.h"

#define SERVICE "secretsmanager"

struct aws {
    struct web *web;
    char *region, *endpoint; /* The endpoint is NULL for the region's own. */
    char *key_id, *secret, *session_token;
};

static void aws_close(void *state)
{
    struct aws *aws = state;
    web_close(aws->web);
    free(aws->region);
    free(aws->endpoint);
    free(aws->key_id);
    wipe_text(aws->secret);
    wipe_text(aws->session_token);
    free(aws);
}

DEFINE_CLEANUP(struct aws *, aws_close)

static int read_credentials(struct aws *aws, const json_t *section, struct error *err)
{
    aws->key_id = xstrdup(json_get_string(section, "access_key_id"));
    aws->secret = xstrdup(json_get_string(section, "secret_access_key"));
    if (!aws->key_id && !aws->secret) {
        aws->key_id = xstrdup(getenv("AWS_ACCESS_KEY_ID"));
        aws->secret = xstrdup(getenv("AWS_SECRET_ACCESS_KEY"));
        aws->session_token = xstrdup(getenv("AWS_SESSION_TOKEN"));
    }
    if (isempty(aws->key_id) || isempty(aws->secret))
        return error_say(err, EINVAL,
                         "AWS needs secrets.aws.access_key_id and secret_access_key, or AWS_ACCESS_KEY_ID and "
                         "AWS_SECRET_ACCESS_KEY");
    if (!web_word_valid(aws->key_id) || (aws->session_token && !web_word_valid(aws->session_token)))
        return error_say(err, EINVAL, "the AWS access key id or session token holds a space or a control character");
    return 0;
}

static int aws_open(const json_t *settings, void **ret_state, struct error *err)
{
    const json_t *section = json_object_get(settings, "aws");
    CLEANUP(aws_close) struct aws *aws = xzalloc(sizeof(*aws));
    aws->region = xstrdup(remote_setting(section, "region", "AWS_REGION") ?: getenv("AWS_DEFAULT_REGION"));
    if (!web_region_valid(aws->region))
        return error_say(err, EINVAL, "secrets.aws.region or AWS_REGION must be a region, such as eu-west-1");
    const char *endpoint =
        remote_setting(section, "endpoint", "AWS_ENDPOINT_URL_SECRETS_MANAGER") ?: getenv("AWS_ENDPOINT_URL");
    aws->endpoint = web_endpoint(endpoint);
    if (!isempty(endpoint) && !aws->endpoint)
        return error_say(err, EINVAL, "secrets.aws.endpoint must be an http:// or https:// URL with no user or query");

    int r = read_credentials(aws, section, err);
    if (r >= 0)
        r = web_open(&aws->web, err);
    if (r >= 0)
        *ret_state = TAKE(aws);
    return r;
}

/* Only its own region answers for "arn:PARTITION:secretsmanager:REGION:ACCOUNT:secret:NAME". */
static char *region_of(const struct aws *aws, const char *id)
{
    const char *partition = startswith(id, "arn:");
    const char *region = partition ? startswith(strchr(partition, ':'), ":" SERVICE ":") : NULL;
    return region ? xstrndup(region, strcspn(region, ":")) : xstrdup(aws->region);
}

static int get_secret_value(const struct aws *aws, const char *id, int64_t deadline, json_t **ret_body,
                            struct error *err)
{
    cleanup_free char *region = region_of(aws, id);
    if (!web_region_valid(region))
        return error_say(err, EINVAL, "the ARN names no region");
    cleanup_free char *url = aws->endpoint ? xasprintf("%s/", aws->endpoint)
                                           : xasprintf("https://" SERVICE ".%s.amazonaws.com%s/", region,
                                                       startswith(region, "cn-") ? ".cn" : "");
    cleanup_json json_t *request = json_pack("{s:s}", "SecretId", id);
    cleanup_buf struct buf text = {0};
    json_write(&text, request);
    CLEANUP(curl_slist_free_all) struct curl_slist *headers = NULL;
    web_add_header(&headers, "Content-Type", "application/x-amz-json-1.1");
    web_add_header(&headers, "X-Amz-Target", SERVICE ".GetSecretValue");
    if (!isempty(aws->session_token))
        web_add_header(&headers, "X-Amz-Security-Token", aws->session_token);

    CURL *curl = web_borrow(aws->web);
    web_sign(curl, region, SERVICE, aws->key_id, aws->secret);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, buf_string(&text));
    int status = remote_call(curl, url, headers, deadline, ret_body, err);
    web_return(aws->web, curl);
    return status;
}

static int aws_read(void *state, const struct source *source, int64_t deadline, char **ret, struct error *err)
{
    cleanup_wiped_json json_t *body = NULL;
    int status = get_secret_value(state, source->place, deadline, &body, err);
    if (status < 0)
        return status;
    if (status != 200 || !body) {
        /* Throttling is a 400 too. An error's message can repeat the request, credentials and all. */
        const char *type = json_get_string(body, "__type") ?: "no secret";
        bool final = status / 100 == 4 && status != 408 && status != 429 && !strstr(type, "Throttling");
        return error_say(err, final ? EACCES : EAGAIN, "AWS answers %.100s, with HTTP status %d", type, status);
    }

    const char *text = json_get_string(body, "SecretString");
    if (!text || isempty(source->field))
        return remote_field(body, "SecretString", ret, err);
    cleanup_wiped_json json_t *fields = json_loads(text, 0, NULL);
    return remote_field(fields, source->field, ret, err);
}

const struct secret_backend aws_backend = {aws_open, aws_close, aws_read};
