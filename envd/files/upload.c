/* POST /files. The body passes through gzip and multipart, if it has them, into files that are written in place. */
#include <strings.h>
#include <zlib.h>

#include "common/encoding.h"
#include "common/file.h"
#include "envd/files/metadata.h"
#include "envd/files/multipart.h"
#include "envd/files/transfer.h"

#define PIECES (TRANSFER_BATCH / TRANSFER_CHUNK)

/* In pieces, since each can then be a buffer of the stream's, taken over with no copy. */
struct batch {
    struct buf pieces[PIECES];
    bool last;
};

struct upload {
    struct transfer transfer;
    struct user user;
    json_t *metadata;
    bool gzip, gzip_whole, form;
    z_stream inflater;
    struct multipart multipart;

    struct batch next, batch; /* The loop fills one while the thread writes the other. */
    bool started, refused, finished;

    int fd;
    char *path;
    bool created;
    struct stat left;        /* The open file, as our last batch left it. */
    json_t *written, *paths; /* The reply, and the set of its paths. */
};

/* A new file must show a watcher exactly three events, as upstream: created, given away, written. */
static int open_file(struct upload *upload, const char *name, struct error *err)
{
    char *path;
    int r = user_resolve_path(&upload->user, name, &path, err);
    if (r < 0)
        return r;
    free(upload->path);
    upload->path = path;
    if (json_object_get(upload->paths, path))
        return error_say(err, EINVAL, "%s is the target of more than one file in this upload", path);
    json_object_set_new_nocheck(upload->paths, path, json_true());

    struct stat st;
    bool exists = stat(path, &st) == 0;
    if (exists && !S_ISREG(st.st_mode))
        return error_say(err, EINVAL, "path '%s' is %s", path,
                         S_ISDIR(st.st_mode) ? "a directory" : "not a regular file");
    r = exists ? 0 : user_make_parents(&upload->user, path, err);
    if (r < 0)
        return r;

    bool created = !exists && lstat(path, &st) < 0; /* Not through a dangling link. */
    /* Under fs.protected_regular, O_CREAT fails even for root on another user's file in a sticky directory. */
    upload->fd = open(path, O_WRONLY | (exists ? 0 : O_CREAT) | O_TRUNC | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0644);
    if (upload->fd < 0)
        return error_set(err, errno, "open %s", path);
    upload->created = created;
    if (fchown(upload->fd, upload->user.uid, upload->user.gid) < 0)
        return error_set(err, errno, "change the owner of %s", path);
    return 0;
}

static int write_file(struct upload *upload, const char *data, size_t size, struct error *err)
{
    int r = upload->fd < 0 ? 0 : write_all(upload->fd, data, size);
    return r < 0 ? error_set(err, r, "write %s", upload->path) : 0;
}

static int close_file(struct upload *upload, struct error *err)
{
    if (upload->fd < 0)
        return 0;
    int r = metadata_store(upload->fd, upload->metadata, err);
    if (r < 0)
        return r;
    if (close(take_fd(&upload->fd)) < 0)
        return error_set(err, errno, "write %s", upload->path);
    upload->created = false;
    json_array_append_new(upload->written, transfer_describe(upload->path, upload->metadata));
    return 0;
}

/* Half a new file is of no use to anyone, and may be what fills the disk. But if it has changed since we last wrote, it
 * is no longer ours: a retry of this upload may have finished long ago. */
static void discard_file(struct upload *upload)
{
    struct stat now;
    if (upload->created && lstat(upload->path, &now) == 0 && now.st_ino == upload->left.st_ino &&
        now.st_size == upload->left.st_size && memcmp(&now.st_mtim, &upload->left.st_mtim, sizeof(now.st_mtim)) == 0)
        unlink(upload->path);
    upload->created = false;
    close_fd(&upload->fd);
}

static int begin_part(struct upload *upload, struct error *err)
{
    if (!streq(upload->multipart.name, "file"))
        return 0;
    const char *name = query_get(upload->transfer.query, "path");
    name = name ? name : upload->multipart.filename;
    return isempty(name) ? error_say(err, EINVAL, "a file needs a filename or the 'path' parameter")
                         : open_file(upload, name, err);
}

static int take_content(struct upload *upload, const char *data, size_t size, struct error *err)
{
    if (!upload->form)
        return write_file(upload, data, size, err);

    struct multipart *multipart = &upload->multipart;
    buf_append(&multipart->in, data, size);
    for (;;) {
        int r = multipart_next(multipart, err);
        if (r == MULTIPART_PART)
            r = begin_part(upload, err);
        else if (r == MULTIPART_DATA)
            r = write_file(upload, multipart->data, multipart->size, err);
        else if (r == MULTIPART_PART_END)
            r = close_file(upload, err);
        else
            return MIN(r, 0);
        if (r < 0)
            return r;
    }
}

static int inflate_piece(struct upload *upload, const struct buf *piece, struct error *err)
{
    z_stream *inflater = &upload->inflater;
    cleanup_free char *plain = xrealloc(NULL, TRANSFER_CHUNK);
    inflater->next_in = (Bytef *)buf_data(piece);
    inflater->avail_in = (uInt)piece->size;
    do {
        if (upload->gzip_whole && inflater->avail_in > 0)
            inflateReset(inflater); /* gzip files may follow one another. */
        inflater->next_out = (Bytef *)plain;
        inflater->avail_out = TRANSFER_CHUNK;
        int result = inflate(inflater, Z_NO_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
            return error_say(err, EINVAL, "the body is not valid gzip");
        upload->gzip_whole = result == Z_STREAM_END;
        int r = take_content(upload, plain, TRANSFER_CHUNK - inflater->avail_out, err);
        if (r < 0)
            return r;
    } while (inflater->avail_in > 0 || inflater->avail_out == 0);
    return 0;
}

static int start(struct upload *upload, struct error *err)
{
    char **query = upload->transfer.query;
    const struct buf *first = upload->batch.pieces;
    /* Opening truncates, so what is plainly no gzip must fail before that. */
    if (upload->gzip && (first->size < 2 || memcmp(buf_data(first), "\x1f\x8b", 2) != 0))
        return error_say(err, EINVAL, "the body is not valid gzip");
    int r = user_find(query_get(query, "username"), &upload->user, err);
    return r < 0 || upload->form ? r : open_file(upload, query_get(query, "path"), err);
}

static int finish(struct upload *upload, struct error *err)
{
    if (upload->gzip && !upload->gzip_whole)
        return error_say(err, EINVAL, "the gzip body is cut short");
    if (upload->form && upload->multipart.state != MULTIPART_EPILOGUE)
        return error_say(err, EINVAL, "the multipart body is cut short");
    upload->finished = true;
    return close_file(upload, err);
}

static int write_batch(void *data, struct error *err)
{
    struct upload *upload = data;
    int r = upload->started ? 0 : start(upload, err);
    upload->started = true;
    for (struct buf *piece = upload->batch.pieces; piece < upload->batch.pieces + PIECES; piece++) {
        if (r >= 0 && piece->size > 0)
            r = upload->gzip ? inflate_piece(upload, piece, err)
                             : take_content(upload, buf_data(piece), piece->size, err);
        buf_clear(piece);
    }
    if (r >= 0 && upload->batch.last)
        r = finish(upload, err);
    if (upload->fd >= 0)
        fstat(upload->fd, &upload->left);
    if (r < 0)
        discard_file(upload);
    return r;
}

static bool is_full(const struct buf *piece)
{
    return piece->size >= TRANSFER_CHUNK / 2;
}

static void gather(void *data)
{
    struct upload *upload = data;
    struct buf *piece = upload->next.pieces, *end = piece + PIECES;
    while (piece < end && is_full(piece))
        piece++;
    if (piece == end)
        return;
    int r = http_body_read(upload->transfer.exchange, piece);
    upload->next.last = r > 0;
    upload->refused = r < 0;
}

static void progress(void *data)
{
    struct upload *upload = data;
    if (upload->finished) {
        http_reply_json(upload->transfer.exchange, 200, TAKE(upload->written));
        return;
    }
    gather(upload);
    /* Waiting for a good amount also makes a small file one write, and so one event. */
    struct batch next = upload->next;
    if (upload->refused || !(next.last || is_full(&next.pieces[upload->started ? PIECES - 1 : 0])))
        return;
    upload->next = upload->batch;
    upload->batch = next;
    transfer_offload(&upload->transfer);
    gather(upload);
}

static void upload_done(void *data)
{
    struct upload *upload = data;
    discard_file(upload);
    inflateEnd(&upload->inflater);
    multipart_done(&upload->multipart);
    for (size_t i = 0; i < PIECES; i++) {
        buf_done(&upload->next.pieces[i]);
        buf_done(&upload->batch.pieces[i]);
    }
    json_decref(upload->metadata);
    json_decref(upload->written);
    json_decref(upload->paths);
    free(upload->path);
}

static int read_headers(struct upload *upload, const struct http_head *head, struct error *err)
{
    const char *encoding = http_header(head, "Content-Encoding");
    upload->gzip = encoding && strcasecmp(encoding, "gzip") == 0;
    if (!upload->gzip && !isempty(encoding) && strcasecmp(encoding, "identity") != 0)
        return error_say(err, EINVAL, "Content-Encoding must be gzip or identity, not '%s'", encoding);
    if (upload->gzip && inflateInit2(&upload->inflater, MAX_WBITS + 16) != Z_OK)
        return error_set(err, ENOMEM, "start inflating");

    int r = metadata_from_headers(head, &upload->metadata, err);
    if (r < 0)
        return r;
    upload->form = http_has_type(head, "multipart/form-data");
    if (upload->form)
        return multipart_init(&upload->multipart, http_header(head, "Content-Type"), err);
    if (!http_has_type(head, "application/octet-stream"))
        return error_say(err, EINVAL, "Content-Type must be multipart/form-data or application/octet-stream");
    if (isempty(query_get(upload->transfer.query, "path")))
        return error_say(err, EINVAL, "an application/octet-stream upload needs the 'path' parameter");
    return 0;
}

void upload_serve(struct http_exchange *exchange)
{
    static const struct transfer_type type = {sizeof(struct upload), progress, write_batch, upload_done, gather};
    struct upload *upload = transfer_begin(exchange, &type);
    if (!upload)
        return;
    upload->fd = -1;
    upload->written = json_array();
    upload->paths = json_object();
    struct error err;
    if (read_headers(upload, http_request(exchange), &err) < 0)
        transfer_fail(&upload->transfer, &err);
}
