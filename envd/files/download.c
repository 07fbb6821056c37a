/* GET /files. A file's size cannot be trusted (/proc, /sys), so the first chunk is read before the head is sent: a
 * file that ends within it has its true length, and one that claims to be shorter is sent to its end. */
#include <inttypes.h>
#include <strings.h>
#include <zlib.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "common/file.h"
#include "envd/files/transfer.h"

struct download {
    struct transfer transfer;
    int fd;
    char *path;
    time_t modified;
    int64_t size;        /* Or HTTP_LENGTH_UNKNOWN. */
    int64_t offset, end; /* What is left to read. */
    struct buf chunk;
    bool gzip;
    z_stream deflater;
};

static int read_chunk(struct download *download, struct error *err)
{
    size_t wanted = (size_t)MIN((int64_t)TRANSFER_BATCH, download->end - download->offset);
    while (download->chunk.size < wanted) {
        size_t room = wanted - download->chunk.size;
        ssize_t size = pread(download->fd, buf_reserve(&download->chunk, room), room, download->offset);
        if (size < 0)
            return error_set(err, errno, "read %s", download->path);
        if (size == 0) {
            download->end = download->offset;
            break;
        }
        download->chunk.size += (size_t)size;
        download->offset += size;
    }
    return 0;
}

static int open_file(struct download *download, struct error *err)
{
    char **query = download->transfer.query;
    struct user user;
    int r = user_find(query_get(query, "username"), &user, err);
    if (r >= 0)
        r = user_resolve_path(&user, query_get(query, "path"), &download->path, err);
    if (r < 0)
        return r;

    struct stat st;
    download->fd = open(download->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (download->fd < 0 && (errno == ENOENT || errno == ENOTDIR))
        return error_say(err, ENOENT, "path '%s' does not exist", download->path);
    if (download->fd < 0 || fstat(download->fd, &st) < 0)
        return error_set(err, errno, "open %s", download->path);
    if (!S_ISREG(st.st_mode))
        return error_say(err, EINVAL, "path '%s' is %s", download->path,
                         S_ISDIR(st.st_mode) ? "a directory" : "not a regular file");

    download->modified = st.st_mtime;
    download->end = INT64_MAX;
    r = read_chunk(download, err);
    if (download->end == INT64_MAX && st.st_size >= download->offset)
        download->end = st.st_size;
    download->size = download->end == INT64_MAX ? HTTP_LENGTH_UNKNOWN : download->end;
    return r;
}

static void compress_chunk(struct download *download)
{
    z_stream *deflater = &download->deflater;
    struct buf packed = {0};
    deflater->next_in = (Bytef *)buf_data(&download->chunk);
    deflater->avail_in = (uInt)download->chunk.size;
    do {
        deflater->next_out = (Bytef *)buf_reserve(&packed, TRANSFER_CHUNK);
        deflater->avail_out = TRANSFER_CHUNK;
        deflate(deflater, download->offset == download->end ? Z_FINISH : Z_NO_FLUSH);
        packed.size += TRANSFER_CHUNK - deflater->avail_out;
    } while (deflater->avail_out == 0);
    buf_done(&download->chunk);
    download->chunk = packed;
}

static int work(void *data, struct error *err)
{
    struct download *download = data;
    int r = download->path ? read_chunk(download, err) : open_file(download, err);
    if (r >= 0 && download->gzip)
        compress_chunk(download);
    return r;
}

static const char *guess_type(const char *path)
{
    static const char *const types[][2] = {
        {".css", "text/css; charset=utf-8"},
        {".csv", "text/csv; charset=utf-8"},
        {".gif", "image/gif"},
        {".htm", "text/html; charset=utf-8"},
        {".html", "text/html; charset=utf-8"},
        {".jpeg", "image/jpeg"},
        {".jpg", "image/jpeg"},
        {".js", "text/javascript; charset=utf-8"},
        {".json", "application/json"},
        {".log", "text/plain; charset=utf-8"},
        {".md", "text/plain; charset=utf-8"},
        {".mp4", "video/mp4"},
        {".pdf", "application/pdf"},
        {".png", "image/png"},
        {".svg", "image/svg+xml"},
        {".txt", "text/plain; charset=utf-8"},
        {".webp", "image/webp"},
    };
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < ARRAY_SIZE(types); i++)
        if (strcasecmp(extension, types[i][0]) == 0)
            return types[i][1];
    return "application/octet-stream";
}

static void describe_file(const struct download *download)
{
    struct http_exchange *exchange = download->transfer.exchange;
    const char *name = strrchr(download->path, '/') + 1;
    cleanup_buf struct buf encoded = {0};
    url_encode(&encoded, name);
    http_reply_header(exchange, "Content-Disposition", "inline; filename%s%s",
                      streq(buf_string(&encoded), name) ? "=" : "*=utf-8''", buf_string(&encoded));
    http_reply_header(exchange, "Content-Type", "%s", guess_type(name));
    http_reply_header(exchange, "Last-Modified", "%s", http_date_format(download->modified, (char[DATE_SIZE]){0}));
    http_reply_header(exchange, "Vary", "Accept-Encoding");
    if (download->gzip)
        http_reply_header(exchange, "Content-Encoding", "gzip");
    else
        http_reply_header(exchange, "Accept-Ranges", "bytes");
}

/* Returns 206 and the range, or 416. Several ranges, or one that we cannot read, get the whole file: 200. */
static int choose_range(const char *header, int64_t size, int64_t *ret_start, int64_t *ret_end)
{
    cleanup_free char *copy = xstrdup(startswith(header, "bytes="));
    char *last = copy, *first = strsep(&last, "-");
    int64_t start, final = INT64_MAX;
    if (!last || size <= 0 || (!isempty(last) && parse_int(last, 0, INT64_MAX, &final) < 0))
        return 200;
    if (isempty(first) && !isempty(last)) {
        start = size - MIN(final, size);
        final = size;
    } else if (parse_int(first, 0, final, &start) < 0) {
        return 200;
    }
    *ret_start = start;
    *ret_end = MIN(final, size - 1) + 1;
    return start < size ? 206 : 416;
}

static int choose_status(const struct download *download, int64_t *ret_start, int64_t *ret_end)
{
    const struct http_head *head = http_request(download->transfer.exchange);
    time_t date;
    if (http_date_parse(http_header(head, "If-Unmodified-Since"), &date) == 0 && download->modified > date)
        return 412;
    if (http_date_parse(http_header(head, "If-Modified-Since"), &date) == 0 && download->modified <= date)
        return 304;
    const char *condition = http_header(head, "If-Range");
    if (condition && (http_date_parse(condition, &date) < 0 || download->modified != date))
        return 200;
    return choose_range(http_header(head, "Range"), download->size, ret_start, ret_end);
}

static void begin_reply(struct download *download)
{
    struct http_exchange *exchange = download->transfer.exchange;
    int64_t start = 0, end = download->size;
    int status = choose_status(download, &start, &end);
    if (status == 416)
        http_reply_header(exchange, "Content-Range", "bytes */%" PRId64, download->size);
    if (status >= 400) {
        http_reply_error(exchange, status, status == 416 ? "the range is outside the file" : "the file has changed");
        return;
    }

    describe_file(download);
    if (status == 206)
        http_reply_header(exchange, "Content-Range", "bytes %" PRId64 "-%" PRId64 "/%" PRId64, start, end - 1,
                          download->size);
    http_reply_begin(exchange, status, download->gzip ? HTTP_LENGTH_UNKNOWN : end - start);
    if (status == 304 || streq(http_request(exchange)->method, "HEAD")) {
        download->end = download->offset;
    } else if (status == 206) {
        buf_clear(&download->chunk);
        download->offset = start;
        download->end = end;
    }
}

static void progress(void *data)
{
    struct download *download = data;
    struct http_exchange *exchange = download->transfer.exchange;
    if (!http_reply_begun(exchange)) {
        begin_reply(download);
        http_wake(exchange);
        return;
    }
    if (http_reply_congested(exchange))
        return;
    http_reply_move(exchange, &download->chunk);
    if (download->offset == download->end)
        http_reply_end(exchange);
    else
        transfer_offload(&download->transfer);
}

static void download_done(void *data)
{
    struct download *download = data;
    close_fd(&download->fd);
    deflateEnd(&download->deflater);
    buf_done(&download->chunk);
    free(download->path);
}

void download_serve(struct http_exchange *exchange)
{
    static const struct transfer_type type = {sizeof(struct download), progress, work, download_done, NULL};
    struct download *download = transfer_begin(exchange, &type);
    if (!download)
        return;
    download->fd = -1;
    /* Clients offer gzip among others as a matter of course, and are served faster without. Alone, it is a wish. */
    const struct http_head *head = http_request(exchange);
    download->gzip = streq(http_header(head, "Accept-Encoding"), "gzip") && !http_header(head, "Range") &&
                     deflateInit2(&download->deflater, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + 16, 8, 0) == Z_OK;
    transfer_offload(&download->transfer);
}
