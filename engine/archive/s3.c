/* The back end that keeps objects in an S3 bucket. An upload holds one part in memory. An object that fits in a part is
 * sent in one request, and any other as a multipart upload. */
#include "common/encoding.h"
#include "engine/archive/s3_client.h"

#define PART_SIZE_MIN MIB(8)
#define PARTS_MAX 10000
#define PREFIX_MAX 512

struct s3 {
    struct backend backend;
    struct s3_client *client;
    char *prefix; /* Empty, or ends in a slash. */
};

struct s3_upload {
    struct upload upload;
    char *key;
    char *query;      /* Names the multipart upload, while one is open. */
    size_t part_size; /* Some services want the same for all but the last. */
    int part_count;
    struct buf part, completion;
};

static char *key_of(struct backend *backend, const char *name)
{
    return xasprintf("%s%s", ((struct s3 *)backend)->prefix, name);
}

/* `reply` may be NULL. */
static int call(struct backend *backend, struct s3_request request, struct s3_reply *reply, struct error *err)
{
    cleanup_s3_reply struct s3_reply ignored = {0};
    return s3_call(((struct s3 *)backend)->client, &request, reply ? reply : &ignored, err);
}

/* Add them in the order of their names. A NULL value adds nothing. */
static void add_parameter(struct buf *query, const char *name, const char *value)
{
    if (!value)
        return;
    buf_printf(query, "%s%s=", query->size > 0 ? "&" : "", name);
    url_encode(query, value);
}

static char *upload_query(const char *id)
{
    struct buf query = {0};
    add_parameter(&query, "uploadId", id);
    return buf_take_string(&query);
}

/* Removes an object, or with a query an upload. */
static int discard(struct backend *backend, const char *key, const char *query, enum s3_patience patience,
                   struct error *err)
{
    int r = call(backend, (struct s3_request){"DELETE", key, query, .patience = patience}, NULL, err);
    return r == -ENOENT ? 0 : r;
}

static int s3_probe(struct backend *backend, const char *name, struct error *err)
{
    cleanup_free char *key = key_of(backend, name);
    struct s3_request request = {"PUT", key, .body = "\n", .body_size = 1, .patience = S3_HASTY};
    int r = call(backend, request, NULL, err);
    return r < 0 ? r : discard(backend, key, NULL, S3_HASTY, err);
}

static int s3_begin(struct backend *backend, const char *name, int64_t size_max, struct upload **ret, struct error *err)
{
    struct s3_upload *object = xzalloc(sizeof(*object));
    object->upload.backend = backend;
    object->key = key_of(backend, name);
    object->part_size = (size_t)MAX(PART_SIZE_MIN, size_max / PARTS_MAX + 1);
    *ret = &object->upload;
    return 0;
}

static int start_multipart(struct s3_upload *object, struct error *err)
{
    cleanup_s3_reply struct s3_reply reply = {0};
    int r = call(object->upload.backend, (struct s3_request){"POST", object->key, "uploads=", .body = ""}, &reply, err);
    if (r < 0)
        return r;
    cleanup_free char *id = s3_xml_text(buf_string(&reply.body), "UploadId");
    if (isempty(id))
        return error_say(err, EPROTO, "the S3 service gave no id for the upload of %s", object->key);
    object->query = upload_query(id);
    buf_puts(&object->completion, "<CompleteMultipartUpload>");
    return 0;
}

static int send_part(struct s3_upload *object, struct error *err)
{
    int r = object->query ? 0 : start_multipart(object, err);
    if (r < 0)
        return r;
    cleanup_free char *query = xasprintf("partNumber=%d&%s", ++object->part_count, object->query);
    cleanup_s3_reply struct s3_reply reply = {0};
    struct s3_request request = {"PUT", object->key, query, buf_data(&object->part), .body_size = object->part.size};
    r = call(object->upload.backend, request, &reply, err);
    if (r < 0)
        return r;
    if (!*reply.etag || strpbrk(reply.etag, "<&"))
        return error_say(err, EPROTO, "the S3 service gave no usable ETag for a part of %s", object->key);
    buf_printf(&object->completion, "<Part><PartNumber>%d</PartNumber><ETag>%s</ETag></Part>", object->part_count,
               reply.etag);
    buf_clear(&object->part);
    return 0;
}

static int s3_append(struct upload *upload, const void *data, size_t size, struct error *err)
{
    struct s3_upload *object = (struct s3_upload *)upload;
    for (size_t done = 0; done < size;) {
        int r = object->part.size == object->part_size ? send_part(object, err) : 0;
        if (r < 0)
            return r;
        size_t piece = MIN(size - done, object->part_size - object->part.size);
        buf_append(&object->part, (const char *)data + done, piece);
        done += piece;
    }
    return 0;
}

static int s3_finish(struct upload *upload, struct error *err)
{
    struct s3_upload *object = (struct s3_upload *)upload;
    if (!object->query) {
        struct s3_request whole = {"PUT", object->key, .body = buf_data(&object->part), .body_size = object->part.size};
        return call(upload->backend, whole, NULL, err);
    }
    int r = send_part(object, err);
    if (r < 0)
        return r;
    struct buf *list = &object->completion;
    buf_puts(list, "</CompleteMultipartUpload>");
    struct s3_request request = {"POST", object->key, object->query, buf_data(list), .body_size = list->size};
    r = call(upload->backend, request, NULL, err);
    /* The upload is gone, too, if an attempt whose reply was lost completed it. */
    if (r == -ENOENT && call(upload->backend, (struct s3_request){"HEAD", .key = object->key}, NULL, NULL) >= 0)
        r = 0;
    if (r >= 0)
        free(TAKE(object->query));
    return r;
}

static void s3_end(struct upload *upload)
{
    struct s3_upload *object = (struct s3_upload *)upload;
    if (object->query)
        discard(upload->backend, object->key, object->query, S3_HASTY, NULL); /* Or else the next sweep does. */
    buf_done(&object->part);
    buf_done(&object->completion);
    free(object->query);
    free(object->key);
    free(object);
}

static int s3_status(struct backend *backend, const char *name, struct object_status *ret, struct error *err)
{
    cleanup_free char *key = key_of(backend, name);
    cleanup_s3_reply struct s3_reply reply = {0};
    int r = call(backend, (struct s3_request){"HEAD", .key = key}, &reply, err);
    if (r < 0)
        return r;
    ret->size = reply.length;
    TEXT_COPY(ret->stamp, reply.etag);
    return 0;
}

static int s3_read(struct backend *backend, const char *name, int64_t offset, size_t size, struct buf *out,
                   struct error *err)
{
    cleanup_free char *key = key_of(backend, name);
    struct s3_reply reply = {.body = *out};
    struct s3_request request = {"GET", key, .range_offset = offset, .range_size = size, .patience = S3_AWAITED};
    int r = call(backend, request, &reply, err);
    *out = reply.body;
    out->size = r < 0 ? 0 : MIN(out->size, size);
    return r == -ERANGE ? 0 : r;
}

/* Gets one page of a listing. Returns whether more follow. */
static int get_page(struct backend *backend, const char *query, const char *root, struct s3_reply *reply,
                    struct error *err)
{
    int r = call(backend, (struct s3_request){"GET", .query = query}, reply, err);
    if (r < 0)
        return r;
    if (!strstr(buf_string(&reply->body), root))
        return error_say(err, EPROTO, "the S3 service answered a listing with something else");
    cleanup_free char *truncated = s3_xml_text(buf_string(&reply->body), "IsTruncated");
    return streq(truncated, "true");
}

static int s3_list(struct backend *backend, const char *folder, char ***ret, struct error *err)
{
    cleanup_free char *prefix = xasprintf("%s%s/", ((struct s3 *)backend)->prefix, folder), *token = NULL;
    cleanup_strv char **leaves = NULL;
    for (;;) {
        cleanup_buf struct buf query = {0};
        add_parameter(&query, "continuation-token", token);
        add_parameter(&query, "list-type", "2");
        add_parameter(&query, "prefix", prefix);
        cleanup_s3_reply struct s3_reply reply = {0};
        int more = get_page(backend, buf_string(&query), "ListBucketResult", &reply, err);
        if (more < 0)
            return more;

        const char *rest = buf_string(&reply.body);
        for (char *key; (key = s3_xml_next(&rest, "Key")); free(key))
            if (backend_word_valid(startswith(key, prefix)))
                strv_push(&leaves, xstrdup(key + strlen(prefix)));
        if (!more)
            break;
        cleanup_free char *last = token;
        token = s3_xml_text(buf_string(&reply.body), "NextContinuationToken");
        if (isempty(token) || streq(token, last))
            return error_say(err, EPROTO, "the S3 service's listing does not advance");
    }
    *ret = TAKE(leaves);
    return 0;
}

static int drop_listed_uploads(struct backend *backend, const char *page, const char *prefix, struct error *err)
{
    for (;;) {
        cleanup_free char *entry = s3_xml_next(&page, "Upload");
        if (!entry)
            return 0;
        cleanup_free char *key = s3_xml_text(entry, "Key"), *id = s3_xml_text(entry, "UploadId");
        if (isempty(id) || !backend_word_valid(startswith(key, prefix)))
            continue;
        cleanup_free char *query = upload_query(id);
        int r = discard(backend, key, query, S3_PATIENT, err);
        if (r < 0)
            return r;
    }
}

static int s3_drop_uploads(struct backend *backend, const char *folder, struct error *err)
{
    cleanup_free char *prefix = xasprintf("%s%s/", ((struct s3 *)backend)->prefix, folder), *key = NULL, *id = NULL;
    for (;;) {
        cleanup_buf struct buf query = {0};
        add_parameter(&query, "key-marker", key);
        add_parameter(&query, "prefix", prefix);
        add_parameter(&query, "upload-id-marker", id);
        add_parameter(&query, "uploads", "");
        cleanup_s3_reply struct s3_reply reply = {0};
        int more = get_page(backend, buf_string(&query), "ListMultipartUploadsResult", &reply, err);
        int r = more < 0 ? more : drop_listed_uploads(backend, buf_string(&reply.body), prefix, err);
        if (r < 0 || !more)
            return r;

        cleanup_free char *last = id;
        free(key);
        key = s3_xml_text(buf_string(&reply.body), "NextKeyMarker");
        id = s3_xml_text(buf_string(&reply.body), "NextUploadIdMarker");
        if (isempty(id) || streq(id, last))
            return error_say(err, EPROTO, "the S3 service's listing of uploads does not advance");
    }
}

static int s3_remove(struct backend *backend, const char *name, struct error *err)
{
    cleanup_free char *key = key_of(backend, name);
    return discard(backend, key, NULL, S3_PATIENT, err);
}

static void s3_close(struct backend *backend)
{
    struct s3 *s3 = (struct s3 *)backend;
    s3_client_close(s3->client);
    free(s3->prefix);
    free(s3);
}

static const struct backend_type s3_type = {
    .close = s3_close,
    .probe = s3_probe,
    .begin = s3_begin,
    .append = s3_append,
    .finish = s3_finish,
    .end = s3_end,
    .status = s3_status,
    .read = s3_read,
    .list = s3_list,
    .remove = s3_remove,
    .drop_uploads = s3_drop_uploads,
};

int backend_open_s3(const struct archive_options *options, struct backend **ret, struct error *err)
{
    cleanup_buf struct buf prefix = {0};
    cleanup_free char *words = xstrdup(options->prefix);
    for (char *rest = words, *word; (word = strsep(&rest, "/"));) {
        if (!*word)
            continue;
        buf_printf(&prefix, "%s/", word);
        if (!backend_word_valid(word) || prefix.size > PREFIX_MAX)
            return error_say(err, EINVAL,
                             "the S3 prefix must be at most %d letters, digits and \"._-/\", and no part of it may "
                             "start with a dot",
                             PREFIX_MAX);
    }

    struct s3 *s3 = xzalloc(sizeof(*s3));
    s3->backend.type = &s3_type;
    s3->prefix = buf_take_string(&prefix);
    int r = s3_client_open(options, &s3->backend, &s3->client, err);
    if (r < 0) {
        s3_close(&s3->backend);
        return r;
    }
    *ret = &s3->backend;
    return 0;
}
