#include "server/template_command.h"

#include "common/clock.h"
#include "common/encoding.h"
#include "common/json.h"
#include "engine/web.h"
#include "server/environment.h"

#define POLL_INTERVAL 200
#define ROW "%-32s %-10s %-16s %s\n"

struct client {
    CURL *curl;
    char **variables;
};

static size_t collect(char *data, size_t size, size_t count, void *reply)
{
    buf_append(reply, data, size * count);
    return size * count;
}

/* `ret` may be NULL. */
static int call(const struct client *client, const char *method, const char *path, json_t **ret, struct error *err)
{
    cleanup_free char *url = xasprintf("%s%s", query_get(client->variables, "E2B_API_URL"), path);
    const char *authorities = query_get(client->variables, "SSL_CERT_FILE") ?: getenv("SSL_CERT_FILE");
    CLEANUP(curl_slist_free_all) struct curl_slist *headers = NULL;
    cleanup_buf struct buf text = {0};
    web_add_header(&headers, "X-API-Key", query_get(client->variables, "E2B_API_KEY"));
    curl_easy_setopt(client->curl, CURLOPT_URL, url);
    curl_easy_setopt(client->curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(client->curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(client->curl, CURLOPT_PROXY, "");
    curl_easy_setopt(client->curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, &text);
    if (authorities)
        curl_easy_setopt(client->curl, CURLOPT_CAINFO, authorities);
    CURLcode result = curl_easy_perform(client->curl);
    if (result != CURLE_OK)
        return error_say(err, ECONNREFUSED, "cannot reach the server at %s: %s. Is 'alcove serve' running?",
                         query_get(client->variables, "E2B_API_URL"), curl_easy_strerror(result));
    long status = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &status);
    cleanup_json json_t *reply = json_loadb(buf_data(&text), text.size, 0, NULL);
    if (status >= 300)
        return error_say(err, EIO, "%s", json_get_string(reply, "message") ?: "the server refused");
    if (ret)
        *ret = TAKE(reply);
    return 0;
}

static char *path_with(const char *before, const char *name, const char *after)
{
    cleanup_buf struct buf path = {0};
    buf_puts(&path, before);
    url_encode(&path, name);
    buf_puts(&path, after);
    return buf_take_string(&path);
}

static int list(const struct client *client, const char *unused, struct error *err)
{
    cleanup_json json_t *built = NULL, *builtin = NULL;
    int r = call(client, "GET", "/templates", &built, err);
    if (r >= 0)
        r = call(client, "GET", "/builtin-templates", &builtin, err);
    if (r < 0)
        return r;
    printf(ROW, "NAME", "STATUS", "SIZE", "ABOUT");
    cleanup_json json_t *shown = json_object();
    size_t i;
    json_t *template;
    json_array_foreach(built, i, template) {
        const char *name = json_string_value(json_array_get(json_object_get(template, "aliases"), 0)) ?: "";
        cleanup_free char *size =
            xasprintf("%d CPU, %d MiB", (int)json_integer_value(json_object_get(template, "cpuCount")),
                      (int)json_integer_value(json_object_get(template, "memoryMB")));
        cleanup_free char *about = xasprintf("Updated %s", json_get_string(template, "updatedAt"));
        printf(ROW, name, json_get_string(template, "buildStatus"), size, about);
        json_object_set_new(shown, name, json_null());
    }
    json_array_foreach(builtin, i, template)
        if (!json_object_get(shown, json_get_string(template, "name")))
            printf(ROW, json_get_string(template, "name"),
                   json_is_true(json_object_get(template, "built")) ? "ready" : "not built", "",
                   json_get_string(template, "description"));
    return 0;
}

static int build(const struct client *client, const char *name, struct error *err)
{
    cleanup_free char *path = path_with("/builtin-templates/", name, "/builds");
    cleanup_json json_t *started = NULL;
    int r = call(client, "POST", path, &started, err);
    for (size_t offset = 0; r >= 0;) {
        cleanup_free char *status_path =
            xasprintf("/templates/%s/builds/%s/status?logsOffset=%zu", json_get_string(started, "templateID"),
                      json_get_string(started, "buildID"), offset);
        cleanup_json json_t *build = NULL;
        r = call(client, "GET", status_path, &build, err);
        const json_t *entries = json_object_get(build, "logEntries");
        for (size_t i = 0; i < json_array_size(entries); i++, offset++)
            fprintf(stderr, "%s\n", json_get_string(json_array_get(entries, i), "message"));
        if (json_array_size(entries) > 0)
            continue;
        if (streq(json_get_string(build, "status"), "ready"))
            return 0;
        if (streq(json_get_string(build, "status"), "error"))
            return error_say(err, EIO, "cannot build '%s'", name);
        clock_sleep(POLL_INTERVAL);
    }
    return r;
}

static int delete (const struct client *client, const char *name, struct error *err)
{
    cleanup_free char *path = path_with("/templates/", name, "");
    return call(client, "DELETE", path, NULL, err);
}

int template_command(const char *data_dir, char *const *words, struct error *err)
{
    static const struct {
        const char *name;
        size_t word_count;
        int (*run)(const struct client *client, const char *name, struct error *err);
    } verbs[] = {{"list", 1, list}, {"build", 2, build}, {"remove", 2, delete}};
    size_t verb = 0;
    while (verb < ARRAY_SIZE(verbs) &&
           !(streq(words[0], verbs[verb].name) && strv_length(words) == verbs[verb].word_count))
        verb++;
    if (verb == ARRAY_SIZE(verbs))
        return error_say(err, EINVAL, "use 'template list', 'template build NAME' or 'template remove NAME'");

    cleanup_strv char **variables = NULL;
    struct web *web;
    int r = environment_read(data_dir, &variables, err);
    if (r >= 0)
        r = web_open(&web, err);
    if (r < 0)
        return r;
    struct client client = {web_borrow(web), variables};
    r = verbs[verb].run(&client, words[1], err);
    web_return(web, client.curl);
    web_close(web);
    return r;
}
