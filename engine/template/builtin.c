/* Each recipe is a directory of templates/, embedded as a tar archive, which templates/derive.sh applies to base. */
#include "engine/template/builtin.h"

#include <sys/file.h>

#include "common/command.h"
#include "common/embed.h"
#include "common/file.h"
#include "engine/provision/mirrors.h"
#include "engine/template/recipe.h"

#define LOCK_POLL_MICROSECONDS 200000

EMBED_FILE(derive_script, RECIPES_PATH "/derive.sh");
EMBED_FILE(interpreter_files, RECIPES_PATH "/code-interpreter.tar");
EMBED_FILE(desktop_files, RECIPES_PATH "/desktop.tar");
EMBED_FILE(claude_files, RECIPES_PATH "/claude.tar");
EMBED_FILE(codex_files, RECIPES_PATH "/codex.tar");

const struct builtin builtins[] = {
    {
        .name = "code-interpreter-v1",
        .description = "Jupyter kernels for Python, JavaScript, TypeScript, bash, R and Java",
        .image_name = "e2bdev/code-interpreter",
        .cpus = 2,
        .memory_mib = 2048,
        .start = "/opt/code-interpreter/start",
        .ready = "curl --silent --fail --noproxy '*' --output /dev/null http://127.0.0.1:49999/health",
        .recipe = {interpreter_files, interpreter_files_end},
    },
    {
        .name = "desktop",
        .description = "XFCE and Chromium, with VNC",
        .image_name = "e2bdev/desktop",
        .cpus = 2,
        .memory_mib = 4096,
        .variables = "{\"DISPLAY\": \":0\"}",
        .recipe = {desktop_files, desktop_files_end},
    },
    {
        .name = "claude",
        .description = "base, with Claude Code",
        .cpus = 2,
        .memory_mib = 2048,
        .recipe = {claude_files, claude_files_end},
    },
    {
        .name = "codex",
        .description = "base, with the Codex CLI",
        .cpus = 2,
        .memory_mib = 2048,
        .recipe = {codex_files, codex_files_end},
    },
    {0},
};

static size_t recipe_size(const struct builtin *builtin)
{
    return (uintptr_t)builtin->recipe.end - (uintptr_t)builtin->recipe.start;
}

static char *key_of(const struct builtin *builtin, const struct template *base, char key[static DIGEST_SIZE])
{
    cleanup_buf struct buf inputs = {0};
    buf_printf(&inputs, "%s%s", base->digest, derive_script);
    buf_append(&inputs, builtin->recipe.start, recipe_size(builtin));
    return digest_of(buf_data(&inputs), inputs.size, key);
}

bool builtin_cached(const struct builtin *builtin, const char *cache_dir, char digest[static DIGEST_SIZE])
{
    struct template base;
    return template_cached(cache_dir) && template_open_base(&base, cache_dir, NULL) >= 0 &&
           recipe_find(cache_dir, key_of(builtin, &base, (char[DIGEST_SIZE]){0}), digest);
}

/* Writes the files that would point a guest at the host's mirrors, each under its last name. */
static int write_mirrors(const char *directory, struct error *err)
{
    struct provision provision = {json_array(), json_object(), json_array(), ""};
    mirrors_give(&provision);
    int r = dir_make(directory, 0755, (uid_t)-1, (gid_t)-1, err);
    for (size_t i = 0; r >= 0 && i < json_array_size(provision.files); i++) {
        const char *text, *place;
        if (json_unpack(json_array_get(provision.files, i), "{s:s, s:[{s:s}]}", "text", &text, "places", "path",
                        &place) < 0)
            continue;
        cleanup_free char *path = xasprintf("%s%s", directory, strrchr(place, '/'));
        r = file_write(AT_FDCWD, path, 0644, text, err);
    }
    provision_close(&provision);
    return r;
}

static int build(const struct builtin *builtin, const char *base_image, const char *work_dir,
                 const struct progress *progress, struct error *err)
{
    cleanup_free char *archive = xasprintf("%s/recipe.tar", work_dir), *mirrors = xasprintf("%s/mirrors", work_dir);
    int r = tree_remove(work_dir, err);
    if (r >= 0)
        r = dir_make(work_dir, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = file_replace(archive, 0600, builtin->recipe.start, recipe_size(builtin), err);
    if (r >= 0)
        r = write_mirrors(mirrors, err);
    if (r < 0)
        return r;
    r = command_run_followed(RECIPE_COMMAND(derive_script, work_dir, base_image, builtin->name), progress->log,
                             progress->data, progress->cancelled, err);
    return r == -EIO ? error_say(err, r, "its recipe failed; the build's log says why") : r;
}

/* Returns the descriptor that holds it. */
static int take_lock(const char *work_dir, const struct progress *progress, struct error *err)
{
    cleanup_free char *path = xasprintf("%s.lock", work_dir);
    cleanup_close int lock = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    for (bool said = false; lock < 0 || flock(lock, LOCK_EX | LOCK_NB) < 0; said = true) {
        if (errno != EWOULDBLOCK)
            return error_set(err, errno, "lock %s", path);
        if (progress->cancelled && *progress->cancelled)
            return error_say(err, ECANCELED, "it was cancelled");
        if (!said)
            progress->log(progress->data, "Waiting for another server, which is making the same image");
        usleep(LOCK_POLL_MICROSECONDS);
    }
    return take_fd(&lock);
}

static int make_once(const struct builtin *builtin, const struct template *base, const char *cache_dir,
                     const struct progress *progress, char digest[static DIGEST_SIZE], struct error *err)
{
    char key[DIGEST_SIZE];
    if (recipe_find(cache_dir, key_of(builtin, base, key), digest))
        return 0;

    cleanup_free char *work_name = xasprintf("alcove-build-%s", builtin->name), *work_dir = NULL;
    int r = recipe_prepare(cache_dir, work_name, &work_dir, err);
    cleanup_close int lock = r < 0 ? r : take_lock(work_dir, progress, err);
    if (lock < 0 || recipe_find(cache_dir, key, digest))
        return MIN(lock, 0);

    cleanup_free char *base_image = recipe_image_path(cache_dir, base->digest);
    cleanup_free char *output = xasprintf("%s/image", work_dir);
    r = build(builtin, base_image, work_dir, progress, err);
    if (r >= 0)
        r = recipe_keep(cache_dir, key, output, digest, err);
    tree_remove(work_dir, NULL);
    return r;
}

int builtin_make(const struct builtin *builtin, const char *cache_dir, const struct progress *progress,
                 char digest[static DIGEST_SIZE], struct error *err)
{
    struct template base;
    int r = template_open_base(&base, cache_dir, err);
    if (r >= 0)
        r = make_once(builtin, &base, cache_dir, progress, digest, err);
    return r < 0 ? error_wrap(err, r, "cannot make the image of '%s'", builtin->name) : 0;
}
