#include "engine/image/tar.h"

#include <fcntl.h>

#define READ_SIZE KIB(256)
#define PIPE_SIZE MIB(1)

/* Media types are often wrong. Left to guess, libarchive would also undo one compression within another, and so be
 * kept busy for ever without giving a byte. */
static int compression_of(int fd)
{
    char magic[4] = "";
    if (pread(fd, magic, sizeof(magic), 0) < 0)
        return ARCHIVE_FILTER_NONE;
    if (memcmp(magic, "\x1f\x8b\x08", 3) == 0)
        return ARCHIVE_FILTER_GZIP;
    bool skippable_frame = (magic[0] & 0xf0) == 0x50 && memcmp(magic + 1, "\x2a\x4d\x18", 3) == 0;
    return skippable_frame || memcmp(magic, "\x28\xb5\x2f\xfd", 4) == 0 ? ARCHIVE_FILTER_ZSTD : ARCHIVE_FILTER_NONE;
}

static int damaged(struct archive *archive, struct error *err)
{
    return error_say(err, EINVAL, "it is no sound tar archive: %s", archive_error_string(archive) ?: "it ends early");
}

/* It ends early if the reader closes the pipe. */
static void *decompress(void *data)
{
    struct tar *tar = data;
    int status = archive_read_next_header(tar->bytes, &(struct archive_entry *){NULL});
    if (status == ARCHIVE_OK)
        status = archive_read_data_into_fd(tar->bytes, tar->pipe[1]);
    tar->broken = status != ARCHIVE_OK && status != ARCHIVE_EOF;
    close_fd(&tar->pipe[1]);
    return NULL;
}

static la_ssize_t on_read(struct archive *entries, void *data, const void **ret)
{
    struct tar *tar = data;
    *ret = tar->buffer;
    ssize_t size = TEMP_FAILURE_RETRY(read(tar->pipe[0], tar->buffer, READ_SIZE));
    int r = size < 0                   ? error_set(&tar->failure, errno, "read it")
            : size == 0 && tar->broken ? damaged(tar->bytes, &tar->failure)
                                       : root_spend(tar->root, 0, size, &tar->failure);
    return r < 0 ? ARCHIVE_FATAL : size;
}

static int start_thread(struct tar *tar, int fd, struct error *err)
{
    int compression = compression_of(fd);
    if (archive_read_support_format_raw(tar->bytes) != ARCHIVE_OK ||
        archive_read_support_format_empty(tar->bytes) != ARCHIVE_OK ||
        (compression != ARCHIVE_FILTER_NONE && archive_read_append_filter(tar->bytes, compression) != ARCHIVE_OK) ||
        archive_read_open_fd(tar->bytes, fd, READ_SIZE) != ARCHIVE_OK)
        return damaged(tar->bytes, err);
    /* A file that breaks off in its first block opens as an empty one. */
    if (archive_error_string(tar->bytes))
        return damaged(tar->bytes, err);
    if (pipe2(tar->pipe, O_CLOEXEC) < 0)
        return error_set(err, errno, "make a pipe");
    fcntl(tar->pipe[0], F_SETPIPE_SZ, (int)PIPE_SIZE);
    int r = pthread_create(&tar->thread, NULL, decompress, tar);
    tar->running = r == 0;
    return tar->running ? 0 : error_set(err, r, "start a thread");
}

int tar_open(struct tar *tar, struct root *root, int fd, struct error *err)
{
    *tar = (struct tar){
        .root = root,
        .entries = archive_read_new(),
        .buffer = xzalloc(READ_SIZE),
        .bytes = archive_read_new(),
        .pipe = {-1, -1},
    };
    int r = start_thread(tar, fd, err);
    if (r >= 0 && (archive_read_support_format_tar(tar->entries) != ARCHIVE_OK ||
                   archive_read_support_format_empty(tar->entries) != ARCHIVE_OK ||
                   archive_read_open(tar->entries, tar, NULL, on_read, NULL) != ARCHIVE_OK))
        return tar_explain(tar, err);
    return r;
}

void tar_close(struct tar *tar)
{
    close_fd(&tar->pipe[0]);
    if (tar->running)
        pthread_join(tar->thread, NULL);
    close_fd(&tar->pipe[1]);
    archive_read_free(tar->entries);
    archive_read_free(tar->bytes);
    free(tar->buffer);
}

int tar_explain(const struct tar *tar, struct error *err)
{
    return tar->failure.code ? error_say(err, tar->failure.code, "%s", tar->failure.message)
                             : damaged(tar->entries, err);
}
