#include "engine/secret/remote.h"

#include "common/clock.h"
#include "engine/secret/wipe.h"

#define REPLY_MAX MIB(1)
#define USUAL_REPLY KIB(16)

const char *remote_setting(const json_t *section, const char *key, const char *variable)
{
    const char *text = json_get_string(section, key) ?: getenv(variable);
    return isempty(text) ? NULL : text;
}

static size_t on_data(char *data, size_t one, size_t size, void *context)
{
    struct buf *reply = context;
    if (reply->size + size > REPLY_MAX)
        return 0;
    buf_append(reply, data, size);
    return size;
}

int remote_call(CURL *curl, const char *url, struct curl_slist *headers, int64_t deadline, json_t **ret_body,
                struct error *err)
{
    char problem[CURL_ERROR_SIZE] = "";
    cleanup_wiped_buf struct buf reply = {0};
    buf_reserve(&reply, USUAL_REPLY); /* Growing would leave a copy behind. */
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)MAX(clock_left(deadline), 1));
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, problem);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    if (code != CURLE_OK)
        return error_say(err, EAGAIN, "%s", *problem ? problem : curl_easy_strerror(code));

    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    *ret_body = json_loadb(buf_data(&reply), reply.size, 0, NULL);
    return (int)status;
}

int remote_field(const json_t *object, const char *field, char **ret, struct error *err)
{
    *ret = xstrdup(json_get_string(object, field));
    return *ret ? 0 : error_say(err, ENOENT, "it has no string named '%.100s'", field);
}
