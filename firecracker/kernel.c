/* The cache holds kernels/<digest of the recipe>/{vmlinux,initrd,digest}, a directory that appears whole or not at all.
 * The digest of an operator's kernel is remembered in kernels/own.digest, for as long as its files stay as they are. */
#include "firecracker/kernel.h"

#include <elf.h>
#include <openssl/evp.h>
#include <sys/file.h>

#include "common/command.h"
#include "common/embed.h"
#include "common/encoding.h"
#include "common/file.h"
#include "common/log.h"

#define DIGEST_DIGITS 64

EMBED_FILE(kernel_recipe, KERNEL_RECIPE_PATH);

void kernel_done(struct kernel *kernel)
{
    free(TAKE(kernel->image));
    free(TAKE(kernel->initrd));
}

static int append_file(struct buf *out, const char *path, struct error *err)
{
    cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set(err, errno, "open %s", path);
    for (ssize_t size; (size = TEMP_FAILURE_RETRY(read(fd, buf_reserve(out, MIB(1)), MIB(1)))) != 0;) {
        if (size < 0)
            return error_set(err, errno, "read %s", path);
        out->size += (size_t)size;
    }
    return 0;
}

static char *sha256(const void *data, size_t size, char digest[static DIGEST_DIGITS + 1])
{
    unsigned char sum[DIGEST_DIGITS / 2];
    if (!EVP_Digest(data, size, sum, NULL, EVP_sha256(), NULL))
        abort(); /* Only for lack of memory. */
    return hex_encode(digest, sum, sizeof(sum));
}

static int compute_digest(struct kernel *kernel, struct error *err)
{
    cleanup_buf struct buf content = {0};
    int r = append_file(&content, kernel->image, err);
    if (r >= 0 && (content.size < SELFMAG || memcmp(buf_data(&content), ELFMAG, SELFMAG) != 0))
        r = error_say(err, ENOEXEC, "%s is not an uncompressed ELF kernel (vmlinux)", kernel->image);
    if (r >= 0 && kernel->initrd)
        r = append_file(&content, kernel->initrd, err);
    if (r >= 0)
        sha256(buf_data(&content), content.size, kernel->digest);
    return r;
}

static char *directory_of(const char *cache_dir)
{
    char digest[DIGEST_DIGITS + 1];
    return xasprintf("%s/kernels/%s", cache_dir, sha256(kernel_recipe, strlen(kernel_recipe), digest));
}

static struct kernel kernel_in(const char *directory)
{
    return (struct kernel){.image = xasprintf("%s/vmlinux", directory), .initrd = xasprintf("%s/initrd", directory)};
}

static bool look_up(const char *cache_dir, struct kernel *ret)
{
    cleanup_free char *directory = directory_of(cache_dir), *path = xasprintf("%s/digest", directory), *digest = NULL;
    struct kernel kernel = kernel_in(directory);
    if (file_read(AT_FDCWD, path, &digest, NULL) < 0 || !hex_valid(digest, DIGEST_DIGITS) ||
        access(kernel.image, F_OK) < 0 || access(kernel.initrd, F_OK) < 0) {
        kernel_done(&kernel);
        return false;
    }
    TEXT_COPY(kernel.digest, digest);
    *ret = kernel;
    return true;
}

bool kernel_cached(const char *cache_dir)
{
    __attribute__((cleanup(kernel_done))) struct kernel kernel = {0};
    return look_up(cache_dir, &kernel);
}

static int build(const char *work_dir, const char *directory, struct error *err)
{
    cleanup_free char *output = xasprintf("%s/output", work_dir), *digest = xasprintf("%s/digest", output);
    __attribute__((cleanup(kernel_done))) struct kernel kernel = kernel_in(output);
    int r = tree_remove(work_dir, err);
    if (r >= 0)
        r = dir_make(output, 0755, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = command_run_shown(
            (const char *[]){"sh", "-c", kernel_recipe, "recipe", work_dir, kernel.image, kernel.initrd, NULL}, err);
    if (r >= 0)
        r = compute_digest(&kernel, err);
    if (r >= 0)
        r = file_sync(kernel.image, err);
    if (r >= 0)
        r = file_sync(kernel.initrd, err);
    if (r >= 0)
        r = file_replace(digest, 0644, kernel.digest, DIGEST_DIGITS, err);
    if (r >= 0)
        r = tree_remove(directory, err); /* What is left of one that lost a file. */
    return r < 0 ? r : file_commit(output, directory, err);
}

static int build_once(const char *cache_dir, const char *kernels, struct kernel *ret, struct error *err)
{
    cleanup_close int lock = open(kernels, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) < 0)
        log_warn("waiting for another server to build the guests' kernel");
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return error_set(err, errno, "lock %s", kernels);
    if (look_up(cache_dir, ret))
        return 0;

    log_progress("preparing the guests' kernel; this takes under a minute, once per host");
    cleanup_free char *work_dir = xasprintf("%s/build", kernels), *directory = directory_of(cache_dir);
    int r = build(work_dir, directory, err);
    tree_remove(work_dir, NULL);
    if (r >= 0 && !look_up(cache_dir, ret))
        r = error_say(err, ENOENT, "it vanished from %s", cache_dir);
    return r;
}

static int open_debian(const char *cache_dir, struct kernel *ret, struct error *err)
{
    cleanup_free char *kernels = xasprintf("%s/kernels", cache_dir);
    int r = dir_make(kernels, 0755, (uid_t)-1, (gid_t)-1, err);
    if (r < 0)
        return r;
    cleanup_free char *absolute = realpath(cache_dir, NULL);
    if (!absolute)
        return error_set(err, errno, "%s", cache_dir);
    cleanup_free char *locked = xasprintf("%s/kernels", absolute);
    return look_up(absolute, ret) ? 0 : build_once(absolute, locked, ret, err);
}

/* Also adds to `key` what changes whenever the file does. */
static int find_own(const char *path, char **ret, struct buf *key, struct error *err)
{
    struct stat st;
    cleanup_free char *absolute = realpath(path, NULL);
    if (!absolute || stat(absolute, &st) < 0)
        return error_set(err, errno, "%s", path);
    if (!S_ISREG(st.st_mode))
        return error_say(err, EINVAL, "%s is not a file", path);
    buf_printf(key, "%s %ju %jd %jd.%09ld\n", absolute, (uintmax_t)st.st_ino, (intmax_t)st.st_size,
               (intmax_t)st.st_mtim.tv_sec, st.st_mtim.tv_nsec);
    *ret = TAKE(absolute);
    return 0;
}

static int open_own(const char *cache_dir, const char *image, const char *initrd, struct kernel *kernel,
                    struct error *err)
{
    cleanup_buf struct buf memo = {0};
    int r = find_own(image, &kernel->image, &memo, err);
    if (r >= 0 && !isempty(initrd))
        r = find_own(initrd, &kernel->initrd, &memo, err);
    if (r < 0)
        return r;

    cleanup_free char *kernels = xasprintf("%s/kernels", cache_dir), *path = xasprintf("%s/own.digest", kernels);
    cleanup_free char *earlier = NULL;
    const char *digest = file_read(AT_FDCWD, path, &earlier, NULL) < 0 ? NULL : startswith(earlier, buf_string(&memo));
    if (digest && hex_valid(digest, DIGEST_DIGITS)) {
        TEXT_COPY(kernel->digest, digest);
        return 0;
    }
    r = compute_digest(kernel, err);
    if (r >= 0 && dir_make(kernels, 0755, (uid_t)-1, (gid_t)-1, NULL) >= 0) {
        buf_puts(&memo, kernel->digest);
        file_replace(path, 0644, buf_data(&memo), memo.size, NULL);
    }
    return r;
}

int kernel_open(const char *cache_dir, const char *own_image, const char *own_initrd, struct kernel *ret,
                struct error *err)
{
    if (isempty(own_image) && !isempty(own_initrd))
        return error_say(err, EINVAL, "the initramfs %s is given without its kernel", own_initrd);
    struct kernel kernel = {0};
    int r = isempty(own_image) ? open_debian(cache_dir, &kernel, err)
                               : open_own(cache_dir, own_image, own_initrd, &kernel, err);
    if (r < 0) {
        kernel_done(&kernel);
        return error_wrap(err, r, "cannot prepare the guests' kernel");
    }
    *ret = kernel;
    return 0;
}

static void cpio_align(struct buf *archive)
{
    buf_append(archive, "\0\0\0", -archive->size % 4);
}

/* The "newc" format: inode, mode, uid, gid, links, time, size, four device numbers, size of the name, checksum. */
static void cpio_add(struct buf *archive, const char *name, mode_t mode, const void *data, size_t size)
{
    cpio_align(archive);
    buf_printf(archive, "070701%08x%08x%08x%08x%08x%08x%08zx%032x%08zx%08x", 0, mode, 0, 0, 1, 0, size, 0,
               strlen(name) + 1, 0);
    buf_append(archive, name, strlen(name) + 1);
    cpio_align(archive);
    buf_append(archive, data, size);
}

/* The kernel unpacks one archive after another, whether or not they are compressed. */
int kernel_write_initrd(const struct kernel *kernel, const char *envd, const char *path, struct error *err)
{
    cleanup_buf struct buf archive = {0}, program = {0};
    int r = append_file(&program, envd, err);
    if (r >= 0 && kernel->initrd)
        r = append_file(&archive, kernel->initrd, err);
    if (r < 0)
        return r;
    cpio_add(&archive, "init", S_IFREG | 0755, buf_data(&program), program.size);
    cpio_add(&archive, "TRAILER!!!", 0, "", 0);
    return file_replace(path, 0444, buf_data(&archive), archive.size, err);
}
