#include "engine/volume/call.h"

#include "engine/volume/files.h"
#include "engine/volume/image.h"
#include "engine/volume/internal.h"

static LIST_HEAD(, volume_call) calls;

struct volume_call *volume_call_new(struct engine *engine, const char *volume, const struct volume_request *request,
                                    callback *on_step, void *owner)
{
    struct volume_call *call = xzalloc(sizeof(*call));
    *call = (struct volume_call){.request = *request, .engine = engine, .on_step = on_step, .owner = owner};
    call->request.path = call->path = files_clean_path(request->path);
    call->root = call->parent = call->file = -1;
    TEXT_COPY(call->volume, volume);
    LIST_INSERT_HEAD(&calls, call, link);
    return call;
}

/* This can block: it may free a large file's blocks, or unmount a volume that was deleted. */
static void close_files(void *data)
{
    struct volume_call *call = data;
    close_fd(&call->file);
    close_fd(&call->parent);
    close_fd(&call->root);
}

static void destroy(void *data)
{
    struct volume_call *call = data;
    LIST_REMOVE(call, link);
    for (size_t i = 0; i < call->entry_count; i++) {
        free(call->entries[i].path);
        free(call->entries[i].target);
    }
    free(call->entries);
    buf_done(&call->data);
    free(call->path);
    free(call);
}

void volume_call_free(struct volume_call *call)
{
    if (!call)
        return;
    call->on_step = NULL;
    if (call->busy)
        return;
    if (call->root >= 0)
        workers_run(call->engine->crews[CREW_FILERS], close_files, destroy, call);
    else
        destroy(call);
}

static void work(void *data)
{
    struct volume_call *call = data;
    if (call->error.code == 0 && call->root < 0 &&
        (call->root = volume_image_open(&call->engine->pool, call->volume, NULL, &call->error)) < 0)
        call->error.code = EIO;
    if (call->error.code != 0 || files_step(call) < 0 || call->last)
        close_files(call);
}

static void check_volume(struct volume_call *call)
{
    if (!volume_find(call->engine, NULL, call->volume))
        error_format(&call->error, ENOENT, false, "volume %s not found", call->volume);
}

static void on_worked(void *data)
{
    struct volume_call *call = data;
    call->busy = false;
    chores_stir(call->engine);
    check_volume(call);
    if (call->error.code == ENOSPC && pool_is_full(call->engine))
        call->error = *pool_is_full(call->engine);
    if (call->on_step)
        call->on_step(call->owner);
    else
        volume_call_free(call);
}

void volume_call_step(struct volume_call *call)
{
    call->busy = true;
    check_volume(call);
    if (call->engine->closing)
        error_format(&call->error, ESHUTDOWN, false, "the server is stopping");
    workers_run(call->engine->crews[CREW_FILERS], work, on_worked, call);
}

void calls_list_volumes(char ***ids)
{
    const struct volume_call *call;
    LIST_FOREACH(call, &calls, link)
    strv_push(ids, xstrdup(call->volume));
}

void calls_abandon(void)
{
    struct volume_call *call;
    LIST_FOREACH(call, &calls, link)
    if (!call->busy)
        close_files(call);
}
