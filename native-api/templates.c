/* Templates and their releases. "seed" is another name for the built-in template, and the tag "latest" stands for the
 * engine's default one unless a release has that very tag. */
#include "engine/template/entry.h"
#include "native-api/page.h"
#include "native-api/sandboxes.h"

#define REFERENCE_MAX 384
#define TEMPLATE_NAME_MAX 255
#define WORD_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"
#define BUILT_IN "base seed"

static const char *name_of(const struct snapshot_record *snapshot)
{
    return isempty(snapshot->name) ? snapshot->template_id : snapshot->name;
}

/* A snapshot never changes, so its id stands for its content. */
char *release_digest(const char *snapshot, char digest[static DIGEST_SIZE])
{
    return digest_of(snapshot, strlen(snapshot), digest);
}

static bool is_word(const char *text, size_t max)
{
    return !isempty(text) && strlen(text) <= max && !text[strspn(text, WORD_CHARACTERS)];
}

static bool is_valid(const char *name, const char *tag, const char *digest)
{
    if (!is_word(name, TEMPLATE_NAME_MAX) || streq(name, ".") || streq(name, ".."))
        return false;
    if (!digest)
        return is_word(tag, NAME_SIZE - 1) && !strchr(".-", *tag);
    return strlen(digest) >= 12 && strlen(digest) < DIGEST_SIZE && !digest[strspn(digest, "0123456789abcdef")];
}

static void find_in_snapshots(const struct request *request, const char *name, const char *tag, const char *digest,
                              struct release *ret)
{
    for (const struct snapshot_record *snapshot = NULL;
         (snapshot = engine_next_release(request->engine, request->tenant, snapshot));) {
        char own[DIGEST_SIZE];
        if (strcasecmp(name, snapshot->name) != 0 && !streq(name, snapshot->template_id))
            continue;
        release_digest(snapshot->id, own);
        const char *own_tag = digest ? json_object_iter_key(json_object_iter(snapshot->tags)) : tag;
        bool exact = digest ? startswith(own, digest) != NULL : json_object_get(snapshot->tags, tag) != NULL;
        if (!exact && (digest || !streq(tag, "latest") || !json_object_get(snapshot->tags, "default")))
            continue;
        snprintf(ret->reference, sizeof(ret->reference), "%s:%s", name_of(snapshot), exact ? own_tag : "default");
        TEXT_COPY(ret->digest, own);
        if (exact)
            return;
    }
}

int release_look_up(const struct request *request, const char *text, struct release *ret, struct error *err)
{
    cleanup_free char *name = xstrndup(text, strcspn(text, ":@"));
    const char *rest = text + strlen(name), *digest = startswith(rest, "@sha256:");
    const char *tag = isempty(rest) ? "latest" : startswith(rest, ":");
    if (strlen(text) > REFERENCE_MAX || !is_valid(name, tag, digest))
        return error_say(err, EINVAL, "'%.200s' is not a template's name, name:tag or name@sha256:digest", text);

    bool built_in = words_contain(BUILT_IN, name);
    struct makeup base = engine_base(request->engine);
    *ret = (struct release){0};
    snprintf(ret->reference, sizeof(ret->reference), "%s%s", built_in ? "base" : name,
             !built_in && streq(tag, "latest") ? "" : rest);
    if (!built_in) {
        find_in_snapshots(request, name, tag, digest, ret);
    } else if (digest ? startswith(base.template_digest, digest) != NULL : words_contain("latest default", tag)) {
        TEXT_COPY(ret->reference, "base");
        TEXT_COPY(ret->digest, base.template_digest);
    }
    return 0;
}

static json_t *render_variant(const char *name, const char *tag, const char *digest, const struct makeup *makeup,
                              const struct snapshot_record *snapshot)
{
    json_t *hash = json_sprintf("sha256:%s", digest);
    bool has_memory = snapshot && snapshot->has_memory;
    json_t *saved = has_memory ? json_pack("{s:I, s:I, s:O}", "vcpu", (json_int_t)makeup->resources.cpus, "memory_mib",
                                           (json_int_t)makeup->resources.memory_mib, "snapshot_hash", hash)
                               : NULL;
    return json_pack("{s:o, s:o, s:s, s:s, s:o?, s:n, s:b, s:n, s:[o*], s:o}", "reference",
                     json_sprintf("%s:%s", name, streq(tag, "default") ? "latest" : tag), "content_hash", hash,
                     "runtime", makeup->runtime, "arch", ALCOVE_ARCHITECTURE, "built_at",
                     snapshot ? json_time(snapshot->created_at) : NULL, "artifact_size_bytes", "has_base_snapshot",
                     has_memory, "base_snapshot_size_bytes", "snapshots", saved, "resources",
                     render_resources(&makeup->resources));
}

json_t *template_render(const void *item, const struct request *request)
{
    const char *name = item;
    bool built_in = words_contain(BUILT_IN, name) && !strchr(name, ' ');
    struct makeup base = engine_base(request->engine);
    cleanup_json json_t *variants =
        json_pack("[o*]", built_in ? render_variant(name, "latest", base.template_digest, &base, NULL) : NULL);
    int64_t first = engine_base_time(request->engine), last = built_in ? first : 0;
    for (const struct snapshot_record *snapshot = NULL;
         !built_in && (snapshot = engine_next_release(request->engine, request->tenant, snapshot));) {
        if (!streq(name_of(snapshot), name))
            continue;
        char digest[DIGEST_SIZE];
        const char *tag;
        json_t *assignment;
        json_object_foreach(snapshot->tags, tag, assignment)
            json_array_append_new(
                variants, render_variant(name, tag, release_digest(snapshot->id, digest), &snapshot->makeup, snapshot));
        first = snapshot->created_at;
        last = last ?: first;
    }
    const json_t *entry = json_object_get(template_entries(request->engine, request->tenant), name);
    if (json_array_size(variants) == 0 && !entry)
        return NULL;
    const char *description = built_in ? "The built-in template" : json_get_string(entry, "description");
    first = json_get_count(entry, "created_at", first);
    return json_pack("{s:s, s:s?, s:O, s:o, s:o}", "name", name, "description",
                     isempty(description) ? NULL : description, "variants", variants, "created_at", json_time(first),
                     "updated_at", json_time(MAX(first, last)));
}

json_t *template_names(const struct request *request)
{
    json_t *names = json_pack("{s:n, s:n}", "base", "seed");
    json_object_update(names, (json_t *)template_entries(request->engine, request->tenant));
    for (const struct snapshot_record *snapshot = NULL;
         (snapshot = engine_next_release(request->engine, request->tenant, snapshot));)
        json_object_set_new(names, name_of(snapshot), json_null());
    return names;
}

static int handle_list(struct request *request, struct error *err)
{
    struct page page;
    if (page_open(&page, request, "templates", false, err) < 0)
        return -EINVAL;
    cleanup_json json_t *names = template_names(request);
    const char *name;
    json_t *nothing;
    json_object_foreach(names, name, nothing)
        page_offer(&page, name, name);
    page_reply(&page, template_render);
    return 0;
}

static int handle_get(struct request *request, struct error *err)
{
    json_t *template = template_render(request->parameter, request);
    if (!template)
        return error_say(err, ENOENT, "there is no template '%.200s'", request->parameter);
    reply_json(request, 200, template);
    return 0;
}

const struct route template_routes[] = {
    {"GET", "/v1/templates", handle_list},
    {"GET", "/v1/templates/{name}", handle_get},
    {0},
};
