/* An archive's life, and its sweep. format.h describes what is stored; put.c writes it and get.c reads it. */
#include "common/json.h"
#include "engine/archive/internal.h"

DEFINE_CLEANUP(struct archive *, archive_close)

int archive_open(const struct archive_options *options, struct archive **ret, struct error *err)
{
    if (!backend_word_valid(options->node))
        return error_say(err, EINVAL, "a node's name must be letters, digits and \"._-\", and not start with a dot");
    bool wants_s3 =
        options->endpoint || options->region || options->prefix || options->access_key_id || options->secret_access_key;
    if (wants_s3 && isempty(options->bucket))
        return error_say(err, EINVAL, "S3 needs a bucket");
    if (options->directory && !isempty(options->bucket))
        return error_say(err, EINVAL, "set a directory or an S3 bucket, not both");
    CLEANUP(archive_close) struct archive *archive = xzalloc(sizeof(*archive));
    archive->node = xstrdup(options->node);
    int r = options->key_file ? codec_read_key(options->key_file, &archive->key, err) : 0;
    if (r >= 0)
        r = (isempty(options->bucket) ? backend_open_directory : backend_open_s3)(options, &archive->backend, err);
    if (r >= 0)
        *ret = TAKE(archive);
    return r;
}

void archive_close(struct archive *archive)
{
    if (!archive)
        return;
    if (archive->backend)
        archive->backend->type->close(archive->backend);
    explicit_bzero(&archive->key, sizeof(archive->key));
    free(archive->node);
    free(archive);
}

void archive_cancel(struct archive *archive)
{
    archive->backend->cancelled = true;
}

int archive_probe(struct archive *archive, struct error *err)
{
    char leaf[LEAF_SIZE];
    cleanup_free char *name = object_name(archive->node, leaf_new("probe", leaf));
    int r = backend_check_cancelled(archive->backend, err);
    return r < 0 ? r : archive->backend->type->probe(archive->backend, name, err);
}

int read_range(int fd, int64_t offset, size_t length, struct buf *out, struct error *err)
{
    buf_clear(out);
    while (out->size < length) {
        size_t left = length - out->size;
        ssize_t size = TEMP_FAILURE_RETRY(pread(fd, buf_reserve(out, left), left, offset + (off_t)out->size));
        if (size <= 0)
            return size < 0 ? error_set(err, errno, "read") : error_say(err, EIO, "it shrank while it was read");
        out->size += (size_t)size;
    }
    return 0;
}

/* Adds the leaves that a receipt names to a set. */
static int mark(const char *text, json_t *needed, struct error *err)
{
    struct receipt receipt;
    int r = receipt_parse(text, &receipt, err);
    if (r < 0)
        return r;
    json_object_set_new(needed, receipt.index, json_true());
    for (size_t i = 0; i < receipt.pack_count; i++)
        json_object_set_new(needed, receipt.packs[i], json_true());
    return 0;
}

int archive_list(struct archive *archive, const char *node, json_t *leaves, struct error *err)
{
    cleanup_strv char **found = NULL;
    int r = backend_check_cancelled(archive->backend, err);
    if (r >= 0)
        r = archive->backend->type->list(archive->backend, node, &found, err);
    for (char **leaf = found; r >= 0 && leaf && *leaf; leaf++)
        if (leaf_is(*leaf, "pack") || leaf_is(*leaf, "index") || leaf_is(*leaf, "probe"))
            json_array_append_new(leaves, json_string(*leaf));
    return r;
}

int archive_remove(struct archive *archive, const char *node, const json_t *leaves, char *const *receipts,
                   struct error *err)
{
    struct backend *backend = archive->backend;
    cleanup_json json_t *needed = json_object();
    int r = 0;
    /* A receipt that we cannot read might need any object, so it stops the sweep. */
    for (size_t i = 0; r >= 0 && receipts && receipts[i]; i++)
        r = mark(receipts[i], needed, err);
    for (size_t i = 0; r >= 0 && i < json_array_size(leaves); i++) {
        const char *leaf = json_string_value(json_array_get(leaves, i));
        if (json_object_get(needed, leaf))
            continue;
        cleanup_free char *name = object_name(node, leaf);
        r = backend_check_cancelled(backend, err);
        if (r >= 0)
            r = backend->type->remove(backend, name, err);
    }
    return r;
}

int archive_drop_uploads(struct archive *archive, const char *node, struct error *err)
{
    struct backend *backend = archive->backend;
    return backend->type->drop_uploads ? backend->type->drop_uploads(backend, node, err) : 0;
}

int archive_sweep(struct archive *archive, char *const *receipts, struct error *err)
{
    cleanup_json json_t *leaves = json_array();
    int r = archive_list(archive, archive->node, leaves, err);
    if (r >= 0)
        r = archive_remove(archive, archive->node, leaves, receipts, err);
    return r < 0 ? r : archive_drop_uploads(archive, archive->node, err);
}
