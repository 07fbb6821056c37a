#include "engine/image/oci.h"

#include <inttypes.h>

#define DOCUMENT_MAX MIB(4)
#define INDEXES_MAX 3 /* One within the other. */
#define LAYERS_MAX 256

#define MANIFEST_TYPES                                                                      \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " \
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
#define CONFIG_TYPES \
    "application/vnd.oci.image.config.v1+json application/vnd.docker.container.image.v1+json application/octet-stream"

/* The variants are those that every processor of the architecture runs. */
#if defined(__x86_64__)
#define ARCHITECTURE "amd64"
#define VARIANT "v1"
#elif defined(__aarch64__)
#define ARCHITECTURE "arm64"
#define VARIANT "v8"
#else
#error "What do images call this architecture?"
#endif

static int corrupt(const char *digest, const char *how, struct error *err)
{
    return error_say(err, EBADMSG, "sha256:%.12s is corrupt: the registry sends %s", digest, how);
}

int oci_get(struct repository *repository, const char *kind, const struct descriptor *descriptor,
            struct download *download, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/sha256:%s", kind, descriptor->digest);
    download->size_max = descriptor->size;
    int r = repository_get(repository, path, download, err);
    if (r == -EMSGSIZE || (r >= 0 && download->size != descriptor->size))
        return corrupt(descriptor->digest, "another size than the manifest gives", err);
    if (r < 0)
        return error_wrap(err, r, "sha256:%.12s", descriptor->digest);
    return streq(download->digest, descriptor->digest) ? 0 : corrupt(descriptor->digest, "another digest", err);
}

static int parse_document(const struct download *download, json_t **ret, struct error *err)
{
    *ret = json_loadb(buf_data(&download->body), download->body.size, 0, NULL);
    return json_is_object(*ret) ? 0 : error_say(err, EPROTO, "the registry sends no JSON where it should");
}

static int get_document(struct repository *repository, const char *kind, const struct descriptor *descriptor,
                        const atomic_bool *cancelled, json_t **ret, struct error *err)
{
    if (descriptor->size > DOCUMENT_MAX)
        return error_say(err, EFBIG, "its description is larger than %" PRId64 " MiB", DOCUMENT_MAX >> 20);
    cleanup_download struct download download = {
        .accept = streq(kind, "manifests") ? MANIFEST_TYPES : NULL, .cancelled = cancelled, .fd = -1};
    int r = oci_get(repository, kind, descriptor, &download, err);
    return r < 0 ? r : parse_document(&download, ret, err);
}

static int get_named(struct repository *repository, const struct image_name *name, const atomic_bool *cancelled,
                     struct descriptor *ret_descriptor, json_t **ret, struct error *err)
{
    bool pinned = !isempty(name->digest);
    cleanup_free char *path = xasprintf("manifests/%s%s", pinned ? "sha256:" : "", pinned ? name->digest : name->tag);
    cleanup_download struct download download = {
        .accept = MANIFEST_TYPES, .cancelled = cancelled, .size_max = DOCUMENT_MAX, .fd = -1};
    int r = repository_get(repository, path, &download, err);
    if (r >= 0)
        r = parse_document(&download, ret, err);
    if (r < 0)
        return r;
    if (json_integer_value(json_object_get(*ret, "schemaVersion")) != 2)
        return error_say(err, EINVAL, "its manifest is not of schema 2: push it again with a current tool");

    const char *expected = pinned ? name->digest : image_digest_digits(download.claimed_digest);
    if (expected && !streq(expected, download.digest))
        return corrupt(expected, "another digest", err);
    TEXT_COPY(ret_descriptor->digest, download.digest);
    ret_descriptor->size = download.size;
    return 0;
}

static int read_descriptor(const json_t *object, struct descriptor *ret, struct error *err)
{
    const char *digits = image_digest_digits(json_get_string(object, "digest"));
    const json_t *size = json_object_get(object, "size");
    if (!digits || !json_is_integer(size) || json_integer_value(size) < 0 || json_integer_value(size) > GIB(1 << 20))
        return error_say(err, EINVAL, "its manifest has a part without a SHA-256 digest and a size");
    TEXT_COPY(ret->digest, digits);
    ret->size = json_integer_value(size);
    return 0;
}

static bool runs_here(const json_t *platform)
{
    return streq(json_get_string(platform, "os"), "linux") &&
           streq(json_get_string(platform, "architecture"), ARCHITECTURE);
}

static void describe_platform(const json_t *platform, struct buf *list)
{
    const char *os = json_get_string(platform, "os"), *variant = json_get_string(platform, "variant");
    if (!streq(os, "unknown")) /* As attestations are. */
        buf_printf(list, "%s%s/%s%s%s", list->size > 0 ? ", " : "", os ?: "?",
                   json_get_string(platform, "architecture") ?: "?", variant ? "/" : "", variant ?: "");
}

static int wrong_platform(struct buf *list, struct error *err)
{
    return error_say(err, ENOEXEC, "it is not made for linux/" ARCHITECTURE ", only for: %.200s",
                     list->size > 0 ? buf_string(list) : "nothing");
}

static int choose(const json_t *entries, struct descriptor *ret, struct error *err)
{
    cleanup_buf struct buf others = {0};
    const json_t *entry, *second_best = NULL;
    size_t i;
    json_array_foreach(entries, i, entry) {
        const json_t *platform = json_object_get(entry, "platform");
        const char *variant = json_get_string(platform, "variant");
        if (runs_here(platform) && (isempty(variant) || streq(variant, VARIANT)))
            return read_descriptor(entry, ret, err);
        if (!second_best && (!platform || runs_here(platform)))
            second_best = entry;
        describe_platform(platform, &others);
    }
    return second_best ? read_descriptor(second_best, ret, err) : wrong_platform(&others, err);
}

static int read_manifest(const json_t *manifest, struct oci_image *image, struct error *err)
{
    const json_t *config = json_object_get(manifest, "config"), *layers = json_object_get(manifest, "layers");
    const char *type = json_get_string(config, "mediaType") ?: "unknown";
    if (!words_contain(CONFIG_TYPES, type))
        return error_say(err, EINVAL, "it is no container image: its type is %.100s", type);
    image->layer_count = json_array_size(layers);
    if (image->layer_count == 0 || image->layer_count > LAYERS_MAX)
        return error_say(err, EINVAL, "it has %zu layers, and may have 1 to %d", image->layer_count, LAYERS_MAX);

    image->layers = xzalloc(image->layer_count * sizeof(*image->layers));
    int r = read_descriptor(config, &image->config, err);
    for (size_t i = 0; r >= 0 && i < image->layer_count; i++) {
        type = json_get_string(json_array_get(layers, i), "mediaType") ?: "unknown";
        r = strstr(type, ".tar") && !strstr(type, "encrypted")
                ? read_descriptor(json_array_get(layers, i), &image->layers[i], err)
                : error_say(err, EINVAL, "a layer of type %.100s cannot be unpacked", type);
    }
    return r;
}

int oci_resolve(struct repository *repository, const struct image_name *name, const atomic_bool *cancelled,
                struct oci_image *image, struct error *err)
{
    cleanup_json json_t *document = NULL;
    int r = get_named(repository, name, cancelled, &image->manifest, &document, err);
    TEXT_COPY(image->digest, image->manifest.digest);
    for (int depth = 0; r >= 0 && json_object_get(document, "manifests"); depth++) {
        if (depth == INDEXES_MAX)
            return error_say(err, EINVAL, "it has more than %d indexes, one within the other", INDEXES_MAX);
        cleanup_json json_t *index = TAKE(document);
        r = choose(json_object_get(index, "manifests"), &image->manifest, err);
        if (r >= 0)
            r = get_document(repository, "manifests", &image->manifest, cancelled, &document, err);
    }
    return r < 0 ? r : read_manifest(document, image, err);
}

void oci_image_done(struct oci_image *image)
{
    free(TAKE(image->layers));
}

int oci_get_variables(struct repository *repository, const struct oci_image *image, const atomic_bool *cancelled,
                      json_t **ret, struct error *err)
{
    cleanup_json json_t *config = NULL;
    int r = get_document(repository, "blobs", &image->config, cancelled, &config, err);
    if (r < 0)
        return r;
    if (!runs_here(config)) {
        cleanup_buf struct buf platform = {0};
        describe_platform(config, &platform);
        return wrong_platform(&platform, err);
    }

    *ret = json_object();
    size_t i;
    const json_t *entry;
    json_array_foreach(json_object_get(json_object_get(config, "config"), "Env"), i, entry) {
        const char *text = json_string_value(entry), *sign = text ? strchr(text, '=') : NULL;
        if (sign && sign != text)
            json_object_setn_new(*ret, text, (size_t)(sign - text), json_string(sign + 1));
    }
    return 0;
}
