#include "engine/image/shelf.h"

#include "common/clock.h"
#include "common/encoding.h"
#include "common/file.h"
#include "engine/image/download.h"

#define CLAIM_POLL 20

int shelf_open(struct shelf *shelf, const struct datadir *datadir, struct error *err)
{
    *shelf = (struct shelf){
        .blobs = datadir_path(datadir, DATA_IMAGES "/blobs"),
        .made = datadir_path(datadir, DATA_IMAGES "/made"),
        .work = datadir_path(datadir, DATA_IMAGES "/work"),
        .spent = datadir_path(datadir, DATA_IMAGES "/spent"),
        .templates = datadir_path(datadir, DATA_TEMPLATES),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .claimed = json_object(),
    };
    int r = tree_remove(shelf->work, err);
    const char *const directories[] = {shelf->blobs, shelf->made, shelf->work, shelf->spent, shelf->templates};
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(directories); i++)
        r = dir_make(directories[i], 0700, (uid_t)-1, (gid_t)-1, err);
    return r;
}

void shelf_close(struct shelf *shelf)
{
    free(shelf->blobs);
    free(shelf->made);
    free(shelf->work);
    free(shelf->spent);
    free(shelf->templates);
    json_decref(shelf->claimed);
}

static bool try_claim(struct shelf *shelf, struct claim *claim)
{
    pthread_mutex_lock(&shelf->lock);
    if (!json_object_get(shelf->claimed, claim->key)) {
        json_object_set_new(shelf->claimed, claim->key, json_true());
        claim->shelf = shelf;
    }
    pthread_mutex_unlock(&shelf->lock);
    return claim->shelf;
}

int shelf_claim(struct shelf *shelf, const struct image_name *name, const char *digest, const atomic_bool *cancelled,
                struct claim *claim, struct error *err)
{
    cleanup_free char *whole = xasprintf("%s/%s@%s", name->host, name->repository, digest);
    digest_of(whole, strlen(whole), claim->key);
    for (; !try_claim(shelf, claim); clock_sleep(CLAIM_POLL))
        if (check_cancelled(cancelled, err) < 0)
            return -ECANCELED;
    return 0;
}

void claim_release(struct claim *claim)
{
    struct shelf *shelf = TAKE(claim->shelf);
    if (!shelf)
        return;
    pthread_mutex_lock(&shelf->lock);
    json_object_del(shelf->claimed, claim->key);
    pthread_mutex_unlock(&shelf->lock);
}

static char *made_path(const struct claim *claim, const char *suffix)
{
    return xasprintf("%s/%s.%s", claim->shelf->made, claim->key, suffix);
}

static char *template_path(const struct shelf *shelf, const char *digest)
{
    return xasprintf("%s/%s.ext4", shelf->templates, digest);
}

/* NULL if it is missing or damaged. */
static json_t *read_record(const char *path)
{
    cleanup_file FILE *file = fopen(path, "re");
    cleanup_json json_t *record = file ? json_loadf(file, 0, NULL) : NULL;
    bool whole = hex_valid(json_get_string(record, "digest"), DIGEST_SIZE - 1) &&
                 json_is_object(json_object_get(record, "variables"));
    return whole ? TAKE(record) : NULL;
}

static int publish(const struct claim *claim, const char *digest, struct error *err)
{
    cleanup_free char *own = made_path(claim, "ext4"), *path = template_path(claim->shelf, digest);
    if (link(own, path) == 0)
        return file_sync(claim->shelf->templates, err);
    return errno == EEXIST ? 0 : error_set(err, errno, "link %s", path);
}

bool shelf_take(const struct claim *claim, struct image *image)
{
    cleanup_free char *path = made_path(claim, "json");
    cleanup_json json_t *record = read_record(path);
    if (!record || publish(claim, json_get_string(record, "digest"), NULL) < 0)
        return false;
    utimensat(AT_FDCWD, path, NULL, 0);
    TEXT_COPY(image->digest, json_get_string(record, "digest"));
    image->variables = json_incref(json_object_get(record, "variables"));
    return true;
}

int shelf_put(const struct claim *claim, const char *path, const struct image *image, struct error *err)
{
    cleanup_free char *own = made_path(claim, "ext4"), *record_path = made_path(claim, "json");
    cleanup_json json_t *record = json_pack("{s:s, s:O}", "digest", image->digest, "variables", image->variables);
    cleanup_buf struct buf text = {0};
    json_write(&text, record);
    unlink(record_path); /* One that has lost its image must not come to describe this one. */
    int r = file_commit(path, own, err);
    if (r >= 0)
        r = file_replace(record_path, 0600, buf_data(&text), text.size, err);
    return r < 0 ? r : publish(claim, image->digest, err);
}

bool shelf_discard(const struct claim *claim, const char *path)
{
    cleanup_free char *spent = xasprintf("%s/%s", claim->shelf->spent, claim->key);
    return rename(path, spent) == 0;
}

/* Until none is left, since pulls end meanwhile. */
static int remove_spent(const struct shelf *shelf, struct error *err)
{
    for (;;) {
        cleanup_strv char **names = NULL;
        int r = dir_list(AT_FDCWD, shelf->spent, &names, err);
        if (r < 0 || !names[0])
            return r;
        cleanup_free char *path = xasprintf("%s/%s", shelf->spent, names[0]);
        if ((r = tree_remove(path, err)) < 0)
            return r;
    }
}

static bool used_since(const char *path, int64_t time)
{
    struct stat st;
    return stat(path, &st) == 0 && SECONDS(st.st_mtime) >= time;
}

static int collect_image(const struct claim *claim, int64_t before, char *const *keep, char ***removed,
                         struct error *err)
{
    cleanup_free char *own = made_path(claim, "ext4"), *path = made_path(claim, "json");
    cleanup_json json_t *record = read_record(path);
    const char *digest = json_get_string(record, "digest");
    if (digest && (used_since(path, before) || strv_contains(keep, digest)))
        return 0;
    if (digest) {
        cleanup_free char *published = template_path(claim->shelf, digest);
        int r = tree_remove(published, err);
        if (r < 0)
            return r;
        strv_push(removed, xstrdup(digest));
    }
    int r = tree_remove(path, err);
    return r < 0 ? r : tree_remove(own, err);
}

int shelf_collect(struct shelf *shelf, int64_t before, char *const *keep, char ***ret_removed, struct error *err)
{
    cleanup_strv char **images = NULL, **blobs = NULL;
    int r = dir_list(AT_FDCWD, shelf->made, &images, err);
    if (r >= 0)
        r = dir_list(AT_FDCWD, shelf->blobs, &blobs, err);

    for (size_t i = 0; r >= 0 && images[i]; i++) {
        cleanup_claim struct claim claim = {0};
        TEXT_COPY(claim.key, images[i]);
        if (try_claim(shelf, &claim))
            r = collect_image(&claim, before, keep, ret_removed, err);
    }
    for (size_t i = 0; r >= 0 && blobs[i]; i++) {
        cleanup_free char *path = xasprintf("%s/%s", shelf->blobs, blobs[i]);
        cleanup_claim struct claim claim = {0};
        TEXT_COPY(claim.key, blobs[i]);
        if (try_claim(shelf, &claim) && !used_since(path, before))
            r = tree_remove(path, err);
    }
    return r < 0 ? r : remove_spent(shelf, err);
}
