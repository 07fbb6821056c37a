#include "engine/archive/origin.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <sys/ioctl.h>

#include "common/encoding.h"
#include "common/file.h"
#include "engine/archive/internal.h"

DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

void origin_done(struct origin *origin)
{
    close_fd(&origin->fd);
    buf_done(&origin->content);
}

int origin_read(struct origin *origin, int64_t offset, size_t length, struct error *err)
{
    size_t present = (size_t)MIN((int64_t)length, MAX(origin->size - offset, 0));
    int r = read_range(origin->fd, offset, present, &origin->content, err);
    if (r < 0)
        return error_wrap(err, r, "the origin");
    if (present < length)
        memset(buf_reserve(&origin->content, length - present), 0, length - present);
    origin->content.size = length;
    return 0;
}

bool origin_share(const struct origin *origin, int fd, int64_t offset, int64_t length)
{
    struct file_clone_range range = {
        .src_fd = origin->fd,
        .src_offset = (uint64_t)offset,
        .src_length = (uint64_t)length,
        .dest_offset = (uint64_t)offset,
    };
    return length > 0 && ioctl(fd, FICLONERANGE, &range) == 0; /* To the kernel, no length means all the rest. */
}

/* Unlike digest_of_file(), it reads the very file that is open, and does not hold up a shutdown. */
static int compute_digest(struct backend *backend, struct origin *origin, char digest[static DIGEST_SIZE],
                          struct error *err)
{
    CLEANUP(EVP_MD_CTX_free) EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (!context || !EVP_DigestInit(context, EVP_sha256()))
        return error_say(err, ENOMEM, "cannot start a digest");
    for (int64_t offset = 0; offset < origin->size; offset += CHUNK_SIZE) {
        int r = backend_check_cancelled(backend, err);
        if (r >= 0)
            r = origin_read(origin, offset, (size_t)MIN(CHUNK_SIZE, origin->size - offset), err);
        if (r < 0)
            return r;
        EVP_DigestUpdate(context, buf_data(&origin->content), origin->content.size);
    }
    uint8_t sum[SHA256_SIZE];
    EVP_DigestFinal(context, sum, NULL);
    hex_encode(digest, sum, sizeof(sum));
    return 0;
}

/* Reading it whole takes seconds, so the digest is noted beside it. The note holds for one ctime, which no program can
 * set back, and which being reflinked leaves alone. */
static int identify(struct archive *archive, const char *path, const struct stat *st, struct origin *origin,
                    char digest[static DIGEST_SIZE], struct error *err)
{
    cleanup_free char *note = xasprintf("%s.digest", path), *text = NULL;
    cleanup_free char *stamp = xasprintf("%ju %jd %jd.%09ld ", (uintmax_t)st->st_ino, (intmax_t)st->st_size,
                                         (intmax_t)st->st_ctim.tv_sec, st->st_ctim.tv_nsec);
    if (file_read(AT_FDCWD, note, &text, NULL) >= 0 && hex_valid(startswith(text, stamp), DIGEST_SIZE - 1)) {
        text_copy(digest, DIGEST_SIZE, startswith(text, stamp));
        return 0;
    }
    int r = compute_digest(archive->backend, origin, digest, err);
    cleanup_free char *line = r < 0 ? NULL : xasprintf("%s%s\n", stamp, digest);
    if (line)
        file_write(AT_FDCWD, note, 0600, line, NULL);
    return r;
}

static int open_file(const char *path, struct origin *origin, struct stat *ret, struct error *err)
{
    origin->fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (origin->fd < 0 || fstat(origin->fd, ret) < 0)
        return error_set(err, errno, "open %s", path);
    origin->size = ret->st_size;
    return 0;
}

int origin_open(struct archive *archive, const struct archive_origin *source, const char *digest, struct origin *origin,
                struct error *err)
{
    if (!source)
        return error_say(err, ENOMEDIUM, "the snapshot was stored against the origin %s, and none is at hand", digest);
    cleanup_free char *path = NULL;
    struct stat st;
    char found[DIGEST_SIZE];
    struct error cause = {0};
    if (source->find(source->data, &path, &cause) < 0 || open_file(path, origin, &st, &cause) < 0)
        return error_say(err, ENOMEDIUM, "the origin %s is missing: %s", digest, cause.message);

    /* Held while it reads, so that calls which come together read a file once between them. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    int r = identify(archive, path, &st, origin, found, err);
    pthread_mutex_unlock(&lock);
    if (r >= 0 && !streq(found, digest))
        return error_say(err, EMEDIUMTYPE, "%s is not the origin %s: its digest is %s", path, digest, found);
    return r;
}
