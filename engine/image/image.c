/* A pull asks each mirror and then the registry for the manifest. Unless the shelf has what that describes, it unpacks
 * the layers into a directory as they arrive, and packs that. */
#include "engine/image/image.h"

#include <inttypes.h>
#include <stdarg.h>

#include "common/clock.h"
#include "common/file.h"
#include "engine/image/blobs.h"
#include "engine/image/layer.h"
#include "engine/image/login.h"
#include "engine/image/pack.h"
#include "engine/secret/wipe.h"

#define DEFAULT_MAX_MIB 32768
#define DEFAULT_MAX_ENTRIES 2000000
#define KEEP_UNUSED SECONDS(3600)

struct images {
    struct downloader downloader;
    struct shelf shelf;
    struct root_limits limits;
};

struct pull {
    struct images *images;
    const struct progress *progress;
    struct image_name name;
    bool delivered; /* What fails now is the image's fault or the host's, and another source would not help. */
};

int images_open(json_t *settings, const struct datadir *datadir, struct images **ret, struct error *err)
{
    struct images *images = xzalloc(sizeof(*images));
    images->limits.max_mib = json_integer_value(json_object_get(settings, "max_mib")) ?: DEFAULT_MAX_MIB;
    images->limits.max_entries = json_integer_value(json_object_get(settings, "max_entries")) ?: DEFAULT_MAX_ENTRIES;
    int r = downloader_open(&images->downloader, json_object_get(settings, "registries"), err);
    if (r >= 0)
        r = shelf_open(&images->shelf, datadir, err);
    if (r < 0)
        images_close(images);
    else
        *ret = images;
    return r;
}

int images_check(json_t *settings, struct error *err)
{
    struct known_hosts hosts = {0};
    int r = known_hosts_parse(json_object_get(settings, "registries"), &hosts, err);
    known_hosts_done(&hosts);
    return r;
}

void images_close(struct images *images)
{
    if (!images)
        return;
    downloader_close(&images->downloader);
    shelf_close(&images->shelf);
    free(images);
}

PRINTF(2, 3) static void say(const struct pull *pull, const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    if (pull->progress->log)
        pull->progress->log(pull->progress->data, line);
}

static int check_size(const struct pull *pull, const struct oci_image *oci, struct error *err)
{
    int64_t size = 0, max_mib = pull->images->limits.max_mib;
    for (size_t i = 0; i < oci->layer_count; i++)
        size += oci->layers[i].size;
    if (size > MIB(max_mib))
        return error_say(err, EFBIG, "its layers are larger than the %" PRId64 " MiB of images.max_mib", max_mib);
    return 0;
}

static int unpack(struct pull *pull, struct repository *repository, const struct oci_image *oci, const char *tree,
                  struct error *err)
{
    cleanup_root struct root root = ROOT_NONE;
    CLEANUP(blobs_stop) struct blobs *blobs = NULL;
    int r = root_open(&root, tree, pull->images->limits, pull->progress->cancelled, err);
    if (r >= 0)
        r = blobs_start(&pull->images->shelf, repository, &pull->name, oci, &blobs, err);
    for (size_t i = 0; r >= 0 && i < oci->layer_count; i++) {
        say(pull, "Layer %zu of %zu: sha256:%.12s, %.1f MiB", i + 1, oci->layer_count, oci->layers[i].digest,
            (double)oci->layers[i].size / (double)MIB(1));
        cleanup_close int fd = blobs_wait(blobs, i, pull->progress->cancelled, err);
        if (fd < 0)
            return fd;
        r = layer_apply(&root, fd, err);
        pull->delivered = r < 0 || i + 1 == oci->layer_count;
        if (r < 0)
            return error_wrap(err, r, "layer %zu", i + 1);
    }
    static const char *const needed[] = {"/bin/sh", "/etc/passwd"};
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(needed); i++)
        if (!root_has(&root, needed[i]))
            return error_say(err, ENOEXEC, "it has no %s, without which no step can run", needed[i]);
    return r;
}

static int make(struct pull *pull, struct repository *repository, const struct oci_image *oci,
                const struct claim *claim, struct image *image, struct error *err)
{
    cleanup_free char *work = xasprintf("%s/%s", pull->images->shelf.work, claim->key);
    cleanup_free char *tree = xasprintf("%s/root", work), *output = xasprintf("%s/image", work);
    int r = check_size(pull, oci, err);
    if (r >= 0)
        r = oci_get_variables(repository, oci, pull->progress->cancelled, &image->variables, err);
    if (r >= 0)
        r = dir_make(work, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = unpack(pull, repository, oci, tree, err);
    if (r >= 0) {
        say(pull, "Making the filesystem");
        r = pack_tree(tree, output, pull->progress->cancelled, err);
    }
    if (r >= 0)
        r = digest_of_file(output, image->digest, err);
    if (r >= 0)
        r = shelf_put(claim, output, image, err);
    if (r < 0 || !shelf_discard(claim, work))
        tree_remove(work, NULL);
    return r;
}

static int pull_from(struct pull *pull, const char *mirror, const char *login, struct image *ret, struct error *err)
{
    cleanup_repository struct repository repository;
    repository_init(&repository, &pull->images->downloader, &pull->name, mirror, login);
    cleanup_oci_image struct oci_image oci = {0};
    cleanup_claim struct claim claim = {0};
    int r = oci_resolve(&repository, &pull->name, pull->progress->cancelled, &oci, err);
    if (r < 0)
        return r;
    say(pull, "Found sha256:%s at %s", oci.digest, repository.origin);
    r = shelf_claim(&pull->images->shelf, &pull->name, oci.manifest.digest, pull->progress->cancelled, &claim, err);
    if (r < 0)
        return r;

    struct image image = {0};
    TEXT_COPY(image.manifest_digest, oci.digest);
    if (shelf_take(&claim, &image))
        say(pull, "The image is here already");
    else
        r = make(pull, &repository, &oci, &claim, &image, err);
    if (r < 0)
        json_decref(image.variables);
    else
        *ret = image;
    return r;
}

/* A caller's credentials are for the registry that it named, and no mirror sees them. */
static int pull_from_any(struct pull *pull, const json_t *credentials, struct image *ret, struct error *err)
{
    const struct downloader *downloader = &pull->images->downloader;
    const struct known_host *host = known_host_named(&downloader->hosts, pull->name.host);
    for (char **mirror = host ? host->mirrors : NULL; mirror && *mirror; mirror++) {
        int r = pull_from(pull, *mirror, NULL, ret, err);
        if (r >= 0 || r == -ECANCELED || pull->delivered)
            return r;
        say(pull, "Passing over a mirror: %s", err->message);
    }
    cleanup_wiped_text char *login = NULL;
    int r = json_object_size(credentials) > 0 ? login_resolve(downloader->trusted, credentials, &login, err) : 0;
    return r < 0 ? r : pull_from(pull, NULL, login, ret, err);
}

int images_pull(struct images *images, const struct image_request *request, struct image *ret, struct error *err)
{
    struct pull pull = {.images = images, .progress = &request->progress};
    struct error why;
    int r = image_name_parse(request->reference, &pull.name, &why);
    if (r >= 0)
        r = pull_from_any(&pull, request->credentials, ret, &why);
    return r < 0 ? error_say(err, r, "cannot pull the image '%.160s': %s", request->reference, why.message) : 0;
}

int images_collect(struct images *images, char *const *keep, char ***ret_removed, struct error *err)
{
    return shelf_collect(&images->shelf, clock_wall() - KEEP_UNUSED, keep, ret_removed, err);
}
