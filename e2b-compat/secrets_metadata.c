#include "e2b-compat/secrets_metadata.h"

#include <inttypes.h>

#include "engine/secret/scope.h"

#define ENTRIES_MAX 32
#define KEY_MAX 128
#define VALUE_MAX 1024
#define TOTAL_MAX 8192
#define RATE_MAX 100000000

#define OURS "alcove."
#define KEY_HOSTS OURS "hosts"
#define KEY_EXPIRY OURS "expires_at"
#define KEY_RATE OURS "rate_per_minute"
#define KEY_SOURCE OURS "source"
#define KEY_DEFINED OURS "defined"

static json_t *split_hosts(const char *text)
{
    json_t *hosts = json_array();
    cleanup_free char *copy = xstrdup(text);
    for (char *rest = copy, *host; (host = strsep(&rest, ", "));)
        if (!isempty(host))
            json_array_append_new(hosts, json_string(host));
    return hosts;
}

static int read_entry(const char *key, const char *text, struct secret_terms *terms, struct error *err)
{
    struct secret_scope *scope = &terms->scope;
    if (streq(key, KEY_HOSTS)) {
        scope->hosts = split_hosts(text);
        if (json_array_size(scope->hosts) == 0)
            return error_say(err, EINVAL, "'%s' must name a host", key);
    } else if (streq(key, KEY_EXPIRY)) {
        if (scope_parse_expiry(text, &scope->expires_at) < 0)
            return error_say(err, EINVAL, "'%s' must be a time such as 2030-01-31T12:00:00Z", key);
    } else if (streq(key, KEY_RATE)) {
        if (parse_int(text, 1, RATE_MAX, &scope->rate_per_minute) < 0)
            return error_say(err, EINVAL, "'%s' must be a whole number from 1 to %d", key, RATE_MAX);
    } else if (streq(key, KEY_SOURCE)) {
        terms->source = text;
    } else if (strncasecmp(key, OURS, strlen(OURS)) == 0) {
        /* A misspelt limit must not pass for a label. */
        return error_say(err, EINVAL, "'%s' is none of " KEY_HOSTS ", " KEY_EXPIRY ", " KEY_RATE " and " KEY_SOURCE,
                         key);
    } else {
        json_object_set_new(terms->labels, key, json_string(text));
    }
    return 0;
}

int secret_terms_read(json_t *metadata, struct secret_terms *ret, struct error *err)
{
    *ret = (struct secret_terms){.labels = json_object()};
    size_t total = 0;
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        total += strlen(key) + json_string_length(value);
        if (json_object_size(metadata) > ENTRIES_MAX || strlen(key) > KEY_MAX ||
            json_string_length(value) > VALUE_MAX || total > TOTAL_MAX)
            return error_say(err, EINVAL,
                             "'metadata' may have %d entries, with keys of %d bytes, values of %d, and %d in all",
                             ENTRIES_MAX, KEY_MAX, VALUE_MAX, TOTAL_MAX);
        if (read_entry(key, json_string_value(value), ret, err) < 0)
            return -EINVAL;
    }
    return 0;
}

void secret_terms_done(struct secret_terms *terms)
{
    json_decref(TAKE(terms->scope.hosts));
    json_decref(TAKE(terms->labels));
}

json_t *secret_render_metadata(const struct secret_record *secret)
{
    json_t *metadata = json_copy(secret->labels), *host;
    cleanup_buf struct buf hosts = {0};
    size_t index;
    json_array_foreach(secret->scope.hosts, index, host)
        buf_printf(&hosts, "%s%s", index > 0 ? "," : "", json_string_value(host));
    if (hosts.size > 0)
        json_object_set_new(metadata, KEY_HOSTS, json_string(buf_string(&hosts)));
    if (secret->scope.expires_at != 0)
        json_object_set_new(metadata, KEY_EXPIRY, json_time(secret->scope.expires_at));
    if (secret->scope.rate_per_minute != 0)
        json_object_set_new(metadata, KEY_RATE, json_sprintf("%" PRId64, secret->scope.rate_per_minute));
    /* Where the operator keeps things is not the callers' business. */
    if (secret->defined)
        json_object_set_new(metadata, KEY_DEFINED, json_string("true"));
    else if (secret->source)
        json_object_set_new(metadata, KEY_SOURCE, json_string(secret->source));
    return metadata;
}
