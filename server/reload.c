#include "server/reload.h"

#include <sys/stat.h>

#include "engine/reload.h"
#include "server/config_check.h"
#include "server/config_keys.h"
#include "server/passage.h"

/* Beside those that the engine takes. */
#define RELOADING_KEYS \
    "log_level log_format log_requests host.on_stop ports.mask_request_host native.strict_runtime native.login_email"

static bool renews_certificate(const struct reloader *reloader)
{
    return reloader->certificate && reloader->fresh->tls_certificate;
}

static bool reloads(const struct reloader *reloader, const char *name, size_t offset)
{
    if (offset == IN_SECTION)
        return startswith(name, "network.") || startswith(name, "templates.aliases.");
    if (startswith(name, "tls."))
        return renews_certificate(reloader);
    return words_contain(RELOADING_KEYS, name) || engine_option_reloads(offset - offsetof(struct config, engine));
}

static bool field_differs(const struct config_key *key, const struct config *a, const struct config *b)
{
    const void *one = (const char *)a + key->offset, *two = (const char *)b + key->offset;
    if (key->kind == KIND_NUMBER)
        return *(const int64_t *)one != *(const int64_t *)two;
    if (key->kind == KIND_CHOICE || key->kind == KIND_FLAG)
        return *(const int *)one != *(const int *)two;
    return !streq(*(char *const *)one ?: "", *(char *const *)two ?: "");
}

/* The keys in which the fresh settings differ from these, and that a reload does or does not take. */
static json_t *differences(const struct reloader *reloader, const struct config *old, bool reloading)
{
    const struct config *fresh = reloader->fresh;
    json_t *names = json_array(), *value;
    for (const struct config_key *key = config_keys; key->name; key++)
        if (key->offset != IN_SECTION && field_differs(key, old, fresh) &&
            reloads(reloader, key->name, key->offset) == reloading)
            json_array_append_new(names, json_string(key->name));

    cleanup_json json_t *both = json_object();
    json_object_update(both, old->section_values);
    json_object_update(both, fresh->section_values);
    const char *name;
    json_object_foreach(both, name, value)
        if (!json_equal(json_object_get(old->section_values, name), json_object_get(fresh->section_values, name)) &&
            reloads(reloader, name, IN_SECTION) == reloading)
            json_array_append_new(names, json_string(name));
    return names;
}

static char *join(const json_t *names)
{
    struct buf text = {0};
    for (size_t i = 0; i < json_array_size(names); i++)
        buf_printf(&text, "%s%s", i > 0 ? ", " : "", json_string_value(json_array_get(names, i)));
    return buf_take_string(&text);
}

static void discard(const struct reloader *reloader, const struct config *config)
{
    if (!config || config == reloader->first)
        return;
    config_done((struct config *)config);
    free((struct config *)config);
}

/* Returns the report. */
static json_t *commit(struct reloader *reloader)
{
    json_t *changed = differences(reloader, reloader->current, true);
    json_t *waiting = differences(reloader, reloader->first, false);
    discard(reloader, reloader->current);
    const struct config *config = reloader->current = TAKE(reloader->fresh);
    reloader->e2b->host_mask = config->host_mask;
    reloader->native->options = config->native;
    if (reloader->fresh_certificate)
        certificate_replace(reloader->certificate, TAKE(reloader->fresh_certificate));
    log_set_level(config->log_level);
    log_set_format(config->log_format);
    passage_log_all(config->log_requests);

    cleanup_free char *changed_text = join(changed), *waiting_text = join(waiting);
    log_info("reloaded %s; changed: %s", config->file ?: "the default settings",
             json_array_size(changed) > 0 ? changed_text : "no key");
    if (json_array_size(waiting) > 0)
        log_warn("not in force until a restart: %s", waiting_text);
    return json_pack("{s:o, s:o, s:o}", "file", config->file ? json_text(config->file) : json_null(), "changed",
                     changed, "needs_restart", waiting);
}

static void abandon(struct reloader *reloader, struct error *err)
{
    discard(reloader, TAKE(reloader->fresh));
    certificate_free(TAKE(reloader->fresh_certificate));
    error_prepend(err, "keeping the old settings");
    log_error("%s", err->message);
}

static void on_engine_reloaded(void *data, const struct outcome *outcome)
{
    struct reloader *reloader = data;
    struct error err = outcome->error ? *outcome->error : (struct error){0};
    cleanup_json json_t *report = outcome->error ? NULL : commit(reloader);
    if (outcome->error)
        abandon(reloader, &err);
    if (reloader->done)
        reloader->done(reloader->data, outcome->error ? &err : NULL, report);
}

/* A pipe would be empty by now, and a default file that is gone is not looked for: either would lift every limit. */
static int check_file(const char *path, struct error *err)
{
    struct stat st;
    if (stat(path, &st) < 0)
        return error_set(err, errno, "cannot read %s", path);
    return S_ISREG(st.st_mode) ? 0 : error_say(err, EINVAL, "%s is no regular file, and cannot be read again", path);
}

int reloader_run(void *self, reload_callback *done, void *data, struct error *err)
{
    struct reloader *reloader = self;
    if (reloader->fresh)
        return error_say(err, EALREADY, "another reload is under way");
    struct config *fresh = reloader->fresh = xzalloc(sizeof(*fresh));
    int r = reloader->current->file ? check_file(reloader->current->file, err) : 0;
    if (r >= 0)
        r = config_read(fresh, &reloader->first->source, err);
    fresh->engine.runtime = reloader->first->engine.runtime;
    if (r >= 0)
        r = config_check(fresh, err);
    if (r >= 0 && renews_certificate(reloader))
        r = certificate_load_successor(reloader->certificate, fresh->tls_certificate, fresh->tls_key,
                                       &reloader->fresh_certificate, err);
    if (r < 0) {
        abandon(reloader, err);
        err->code = EINVAL;
        return -EINVAL;
    }
    reloader->done = done;
    reloader->data = data;
    engine_reload(reloader->e2b->engine, &fresh->engine, (struct completion){on_engine_reloaded, reloader});
    return 0;
}

int reloader_renew_certificate(struct reloader *reloader, struct error *err)
{
    const struct config *config = reloader->current->tls_certificate ? reloader->current : reloader->first;
    struct certificate *fresh;
    int r = certificate_load_successor(reloader->certificate, config->tls_certificate, config->tls_key, &fresh, err);
    if (r < 0)
        return r;
    certificate_replace(reloader->certificate, fresh);
    log_info("reloaded %s", config->tls_certificate);
    return 0;
}

void reloader_done(struct reloader *reloader)
{
    discard(reloader, TAKE(reloader->current));
}
