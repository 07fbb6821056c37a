/* A download is unpacked beside its final place in the cache, and renamed there only when it is whole and verified. */
#include "firecracker/release.h"

#include <curl/curl.h>
#include <openssl/evp.h>
#include <sys/file.h>

#include "common/command.h"
#include "common/encoding.h"
#include "common/file.h"
#include "common/log.h"

#define RELEASE "v" RELEASE_VERSION "-x86_64"
#define ARCHIVE_MAX MIB(64)
#define CONNECT_SECONDS 5L
#define STALL_SECONDS 20L

/* For a process that was started without a PATH. */
#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"

DEFINE_CLEANUP(CURL *, curl_easy_cleanup)

static const char *const programs[] = {"firecracker", "jailer"};

static const struct release_source official = {
    "https://github.com/firecracker-microvm/firecracker/releases/download/v" RELEASE_VERSION "/firecracker-" RELEASE
    ".tgz",
    "382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6",
};

static int consider(const char *directory, char **ret, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(programs); i++) {
        struct stat st;
        cleanup_free char *path = xasprintf("%s/%s", directory, programs[i]);
        if (stat(path, &st) < 0)
            return error_set(err, errno, "%s", path);
        if (!S_ISREG(st.st_mode) || access(path, X_OK) < 0)
            return error_say(err, EACCES, "%s is not an executable file", path);
    }
    char *absolute = realpath(directory, NULL);
    if (!absolute)
        return error_set(err, errno, "%s", directory);
    *ret = absolute;
    return 0;
}

static bool search_path(char **ret)
{
    const char *own = getenv("PATH");
    cleanup_free char *directories = xstrdup(own ? own : SYSTEM_PATH);
    for (char *rest = directories, *directory; (directory = strsep(&rest, ":"));)
        if (directory[0] == '/' && consider(directory, ret, NULL) >= 0)
            return true;
    return false;
}

static size_t on_data(char *data, size_t one, size_t size, void *context)
{
    struct buf *archive = context;
    if (archive->size + size > ARCHIVE_MAX)
        return 0;
    buf_append(archive, data, size);
    return size;
}

static int fetch(const char *url, struct buf *archive, struct error *err)
{
    char problem[CURL_ERROR_SIZE] = "";
    CLEANUP(curl_easy_cleanup) CURL *curl = curl_easy_init();
    if (!curl)
        return error_say(err, EIO, "cannot start libcurl");
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "alcove");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 5L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1024L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, problem);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, archive);
    CURLcode code = curl_easy_perform(curl);
    if (code == CURLE_WRITE_ERROR)
        return error_say(err, EFBIG, "the download is too large to be the release");
    return code == CURLE_OK ? 0 : error_say(err, EIO, "%.120s", *problem ? problem : curl_easy_strerror(code));
}

static int verify(const struct buf *archive, const char *expected, struct error *err)
{
    unsigned char sum[32];
    char actual[2 * sizeof(sum) + 1];
    if (!EVP_Digest(buf_data(archive), archive->size, sum, NULL, EVP_sha256(), NULL))
        return error_say(err, EIO, "cannot compute a checksum");
    if (!streq(hex_encode(actual, sum, sizeof(sum)), expected))
        return error_say(err, EBADMSG, "the download's SHA-256 is %.16s..., not %.16s...", actual, expected);
    return 0;
}

static int unpack(const struct buf *archive, const char *directory, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/release.tgz", directory);
    int r = dir_make(directory, 0755, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = file_replace(path, 0600, buf_data(archive), archive->size, err);
    if (r >= 0)
        r = command_run((const char *[]){"tar", "--extract", "--gzip", "--force-local", "--file", path, "--directory",
                                         directory, "--no-same-owner", "--transform=s,.*/,,;s,-" RELEASE "$,,",
                                         "release-" RELEASE "/firecracker-" RELEASE,
                                         "release-" RELEASE "/jailer-" RELEASE, NULL},
                        err);
    unlink(path);
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(programs); i++) {
        cleanup_free char *program = xasprintf("%s/%s", directory, programs[i]);
        r = chmod(program, 0755) < 0 ? error_set(err, errno, "%s", program) : file_sync(program, err);
    }
    return r;
}

static int download(const struct release_source *source, const char *parent, const char *cached, struct error *err)
{
    int r = dir_make(parent, 0755, (uid_t)-1, (gid_t)-1, err);
    if (r < 0)
        return r;
    cleanup_close int lock = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return error_set(err, errno, "lock %s", parent);
    cleanup_free char *found = NULL, *temporary = xasprintf("%s.new", cached);
    if (consider(cached, &found, NULL) >= 0)
        return 0;

    log_progress("fetching Firecracker " RELEASE_VERSION " into %s, once per host", cached);
    cleanup_buf struct buf archive = {0};
    r = fetch(source->url, &archive, err);
    if (r >= 0)
        r = verify(&archive, source->sha256, err);
    if (r >= 0)
        r = tree_remove(temporary, err);
    if (r >= 0)
        r = unpack(&archive, temporary, err);
    if (r >= 0)
        r = tree_remove(cached, err); /* It lacks a program. */
    if (r >= 0)
        r = file_commit(temporary, cached, err);
    tree_remove(temporary, NULL);
    return r;
}

int release_find_from(const struct release_source *source, const char *directory, const char *cache_dir, bool obtain,
                      char **ret_directory, struct error *err)
{
    /* A choice that was made and does not work is an error, not a reason to run some other Firecracker. */
    if (!isempty(directory))
        return consider(directory, ret_directory, err);
    const char *named = getenv("ALCOVE_FIRECRACKER");
    if (!isempty(named)) {
        int r = consider(named, ret_directory, err);
        return r < 0 ? error_wrap(err, r, "ALCOVE_FIRECRACKER") : 0;
    }

    cleanup_free char *parent = xasprintf("%s/firecracker", cache_dir);
    cleanup_free char *cached = xasprintf("%s/" RELEASE_VERSION, parent);
    if (consider(cached, ret_directory, NULL) >= 0 || search_path(ret_directory))
        return 0;

    int r = obtain
                ? download(source, parent, cached, err)
                : error_say(err, ENOENT,
                            "Firecracker is not installed yet, and the server's first start will try to download it");
    if (r >= 0)
        return consider(cached, ret_directory, err);
    if (obtain)
        error_prepend(err, "cannot fetch Firecracker");
    cleanup_free char *advice =
        xasprintf("Put its two programs in %s, named firecracker and jailer; they are in %s", cached, source->url);
    return error_advise(err, r, advice);
}

int release_find(const char *directory, const char *cache_dir, bool obtain, char **ret_directory, struct error *err)
{
    return release_find_from(&official, directory, cache_dir, obtain, ret_directory, err);
}
