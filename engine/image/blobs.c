#include "engine/image/blobs.h"

#include "common/file.h"
#include "engine/image/room.h"

#define THREADS_MAX 4
#define CANCEL_POLL_NANOSECONDS 100000000L

struct blobs {
    struct shelf *shelf;
    struct repository *repository;
    const struct image_name *name;
    const struct oci_image *image;
    pthread_t threads[THREADS_MAX];
    size_t thread_count;
    atomic_size_t next;
    atomic_bool stopping;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct error failure; /* The first. */
    int fds[];            /* -1 until a layer is there. */
};

static int download_layer(struct blobs *blobs, const struct descriptor *layer, const struct claim *claim,
                          const char *path, struct error *err)
{
    cleanup_free char *temporary = xasprintf("%s/%s.blob", blobs->shelf->work, claim->key);
    cleanup_close int fd = open(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set(err, errno, "create %s", temporary);
    cleanup_download struct download download = {.cancelled = &blobs->stopping, .fd = fd};
    int r = room_check(fd, layer->size, err);
    if (r >= 0)
        r = oci_get(blobs->repository, "blobs", layer, &download, err);
    if (r >= 0 && rename(temporary, path) < 0)
        r = error_set(err, errno, "rename %s", temporary);
    if (r < 0)
        unlink(temporary);
    return r;
}

/* Blobs are never synced, so one from the shelf is verified again. */
static bool is_intact(const char *path, const struct descriptor *layer)
{
    char digest[DIGEST_SIZE];
    struct stat st;
    return stat(path, &st) == 0 && st.st_size == layer->size && digest_of_file(path, digest, NULL) >= 0 &&
           streq(digest, layer->digest);
}

static int open_layer(struct blobs *blobs, const struct descriptor *layer, struct error *err)
{
    cleanup_claim struct claim claim = {0};
    int r = shelf_claim(blobs->shelf, blobs->name, layer->digest, &blobs->stopping, &claim, err);
    if (r < 0)
        return r;
    cleanup_free char *path = xasprintf("%s/%s", blobs->shelf->blobs, claim.key);
    if (!is_intact(path, layer) && (r = download_layer(blobs, layer, &claim, path, err)) < 0)
        return r;
    utimensat(AT_FDCWD, path, NULL, 0);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? error_set(err, errno, "open %s", path) : fd;
}

static void *fetch_layers(void *data)
{
    struct blobs *blobs = data;
    for (size_t index; !blobs->stopping && (index = blobs->next++) < blobs->image->layer_count;) {
        struct error err = {0};
        int fd = open_layer(blobs, &blobs->image->layers[index], &err);
        pthread_mutex_lock(&blobs->lock);
        if (fd >= 0) {
            blobs->fds[index] = fd;
        } else if (!blobs->stopping) {
            blobs->failure = err;
            blobs->stopping = true;
        }
        pthread_cond_signal(&blobs->changed);
        pthread_mutex_unlock(&blobs->lock);
    }
    return NULL;
}

int blobs_start(struct shelf *shelf, struct repository *repository, const struct image_name *name,
                const struct oci_image *image, struct blobs **ret, struct error *err)
{
    struct blobs *blobs = *ret = xzalloc(sizeof(*blobs) + image->layer_count * sizeof(int));
    *blobs = (struct blobs){.shelf = shelf, .repository = repository, .name = name, .image = image};
    pthread_mutex_init(&blobs->lock, NULL);
    pthread_cond_init(&blobs->changed, NULL);
    for (size_t i = 0; i < image->layer_count; i++)
        blobs->fds[i] = -1;

    int r = 0;
    while (r == 0 && blobs->thread_count < MIN(image->layer_count, THREADS_MAX)) {
        r = pthread_create(&blobs->threads[blobs->thread_count], NULL, fetch_layers, blobs);
        blobs->thread_count += r == 0;
    }
    return blobs->thread_count > 0 ? 0 : error_set(err, r, "start a thread");
}

static void wait_a_moment(struct blobs *blobs)
{
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    long nanoseconds = end.tv_nsec + CANCEL_POLL_NANOSECONDS;
    end = (struct timespec){end.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    pthread_cond_clockwait(&blobs->changed, &blobs->lock, CLOCK_MONOTONIC, &end);
}

int blobs_wait(struct blobs *blobs, size_t index, const atomic_bool *cancelled, struct error *err)
{
    int r;
    pthread_mutex_lock(&blobs->lock);
    while ((r = check_cancelled(cancelled, err)) >= 0 && !blobs->stopping && blobs->fds[index] < 0)
        wait_a_moment(blobs);
    if (r >= 0)
        r = blobs->stopping ? error_say(err, blobs->failure.code, "%s", blobs->failure.message)
                            : take_fd(&blobs->fds[index]);
    pthread_mutex_unlock(&blobs->lock);
    return r;
}

void blobs_stop(struct blobs *blobs)
{
    blobs->stopping = true;
    for (size_t i = 0; i < blobs->thread_count; i++)
        pthread_join(blobs->threads[i], NULL);
    for (size_t i = 0; i < blobs->image->layer_count; i++)
        close_fd(&blobs->fds[i]);
    pthread_cond_destroy(&blobs->changed);
    pthread_mutex_destroy(&blobs->lock);
    free(blobs);
}
