#include "e2b-compat/volumes.h"

#include "engine/volume/volume.h"

static json_t *render_volume(const struct volume_record *volume)
{
    return json_pack("{s:s, s:s}", "volumeID", volume->id, "name", volume->name);
}

static json_t *render_with_token(const struct e2b *e2b, const struct volume_record *volume)
{
    char token[DIGEST_SIZE];
    json_t *rendered = render_volume(volume);
    json_object_update_new(rendered, json_pack("{s:s, s:s}", "token", volume_token(e2b->engine, volume->id, token),
                                               "domain", e2b->domain));
    return rendered;
}

static void on_changed(void *data, const struct error *error, const struct volume_record *volume)
{
    cleanup_free struct waiting *waiting = data;
    if (error)
        e2b_reply_error(waiting->call, error);
    else
        call_reply(waiting->call, waiting->status,
                   waiting->status == 204 ? NULL : render_with_token(waiting->e2b, volume));
}

static int find_volume(const struct request *request, const struct volume_record **ret, struct error *err)
{
    *ret = volume_find(request->e2b->engine, request->tenant, request->id);
    return *ret ? 0 : error_say(err, ENOENT, "volume %.100s not found", request->id);
}

int handle_create_volume(const struct request *request, struct error *err)
{
    const char *name = NULL;
    struct volume_completion completion = {on_changed, waiting_new(request, 201)};
    int r = json_read_string(request->body, "name", &name, err);
    if (r >= 0)
        r = volume_create(request->e2b->engine, request->tenant, name, completion, err);
    if (r < 0)
        free(completion.data);
    return r;
}

int handle_list_volumes(const struct request *request, struct error *err)
{
    json_t *volumes = json_array();
    for (const struct volume_record *volume = NULL;
         (volume = volume_next(request->e2b->engine, request->tenant, volume));)
        json_array_append_new(volumes, render_volume(volume));
    call_reply(request->call, 200, volumes);
    return 0;
}

int handle_get_volume(const struct request *request, struct error *err)
{
    const struct volume_record *volume;
    int r = find_volume(request, &volume, err);
    if (r >= 0)
        call_reply(request->call, 200, render_with_token(request->e2b, volume));
    return r;
}

int handle_delete_volume(const struct request *request, struct error *err)
{
    const struct volume_record *volume;
    struct volume_completion completion = {on_changed, waiting_new(request, 204)};
    int r = find_volume(request, &volume, err);
    if (r >= 0)
        r = volume_delete(request->e2b->engine, volume, completion, err);
    if (r < 0)
        free(completion.data);
    return r;
}

int volume_mounts_read(const json_t *body, json_t **ret, struct error *err)
{
    json_t *mounts = json_object_get(body, "volumeMounts");
    bool valid = !mounts || json_is_null(mounts) || json_is_array(mounts);
    for (size_t i = 0; valid && i < json_array_size(mounts); i++) {
        json_t *mount = json_array_get(mounts, i);
        valid = json_get_string(mount, "name") && json_get_string(mount, "path");
        if (valid && json_refuse_others(mount, "volumeMounts.", "name path", err) < 0)
            return -EINVAL;
    }
    *ret = mounts;
    return valid ? 0 : error_say(err, EINVAL, "'volumeMounts' must be an array of objects with a 'name' and a 'path'");
}

json_t *volume_mounts_render(const struct sandbox_record *sandbox)
{
    json_t *mounts = json_array();
    for (size_t i = 0; i < json_array_size(sandbox->volumes); i++) {
        const json_t *mount = json_array_get(sandbox->volumes, i);
        json_array_append_new(mounts, json_pack("{s:s, s:s}", "name", json_get_string(mount, "name"), "path",
                                                json_get_string(mount, "path")));
    }
    return mounts;
}
