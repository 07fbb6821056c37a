/* What a build begins from: a template of the tenant's, a built-in one, or an image from a registry. */
#include "common/embed.h"
#include "engine/build/internal.h"
#include "engine/template/builtin.h"

#define DEFAULT_IMAGE "e2bdev/base"

EMBED_FILE(provision_script, PROVISION_PATH);

/* Takes the variables, which may be NULL. */
static void use_image(struct build *build, const char *digest, json_t *variables)
{
    TEXT_COPY(build->makeup.template_digest, digest);
    build->variables = variables ?: json_object();
    build_mix_key(build, json_pack("[s, s, I, O, O]", build->makeup.runtime, digest,
                                   (json_int_t)build->makeup.resources.disk_mib, build->variables, build->settings));
}

static json_t *as_root(const char *command)
{
    return command ? json_pack("{s:s, s:s, s:s}", "command", command, "user", "root", "workdir", "/") : NULL;
}

static int use_builtin(struct build *build, const struct builtin *builtin, struct error *err)
{
    char digest[DIGEST_SIZE];
    struct progress progress = build_progress(build);
    const char *cache = build->engine->options.cache_dir;
    if (!builtin_cached(builtin, cache, digest)) {
        build_log(build, LEVEL_INFO, "Making the image of '%s'. This takes some minutes, once per host", builtin->name);
        log_info("building the template '%s'; this takes some minutes, once per host", builtin->name);
        int r = builtin_make(builtin, cache, &progress, digest, err);
        if (r < 0)
            return build_check(build, err) < 0 ? error_wrap(err, r, "cannot make the image") : r;
    }
    build_set(build, json_pack("{s:o*, s:o*}", "start", as_root(builtin->start), "ready", as_root(builtin->ready)));
    use_image(build, digest, builtin->variables ? json_loads(builtin->variables, 0, NULL) : NULL);
    return 0;
}

static void hold_template(struct build *build, void *text)
{
    struct error err;
    int r = template_resolve(build->engine, build->record.tenant, text, &build->layer, &err);
    snapshot_hold(build->layer);
    errand_finish(build, r < 0 ? &err : NULL);
}

static int use_template(struct build *build, const char *text, struct error *err)
{
    int r = errand_await(build, hold_template, (void *)text, err);
    const struct builtin *builtin = builtin_of_reference(template_alias(build->engine, text) ?: text);
    if (r < 0)
        return builtin ? use_builtin(build, builtin, err) : r;
    if (!build->layer) {
        use_image(build, build->engine->base.digest, NULL);
        return 0;
    }
    const struct snapshot_record *parent = &build->layer->stored.record;
    if (parent->makeup.resources.disk_mib < build->makeup.resources.disk_mib)
        build_log(build, LEVEL_WARN, "The disk keeps the size that it has in '%s'", text);
    build->makeup.resources.disk_mib = parent->makeup.resources.disk_mib;
    TEXT_COPY(build->makeup.template_digest, parent->makeup.template_digest);
    build->variables = json_incref(parent->variables);
    build_set(build, json_incref(parent->settings));
    build_mix_key(build, json_pack("[s, O]", parent->id, build->settings));
    return 0;
}

static int provision(struct build *build, struct error *err)
{
    build_mix_key(build, json_string(provision_script));
    if (machine_recall(build))
        return 0;
    build_log(build, LEVEL_INFO, "Adding the user and the tools that every sandbox has");
    int r = machine_boot(build, false, err);
    const char *argv[] = {"/bin/sh", "-c", provision_script, "provision", NULL};
    if (r >= 0 && (r = command_complete(build, &(struct command_spec){.argv = argv, .workdir = "/"}, err)) < 0)
        return error_wrap(err, r, "failed to prepare the image");
    /* The next guest is told of the network anew, and now has the files that some of that belongs in. */
    if (r >= 0)
        r = machine_save(build, false, err);
    machine_end(build);
    return r;
}

static const char *without_hub(const char *reference)
{
    return startswith(reference, "docker.io/") ?: reference;
}

static void sweep_after_pull(struct build *build, void *data)
{
    janitor_wake(build->engine->janitor, &build_chore);
    errand_finish(build, NULL);
}

static int use_registry(struct build *build, const char *reference, struct error *err)
{
    struct image_request request = {reference, json_object_get(build->recipe, "credentials"), build_progress(build)};
    struct image image;
    int r = images_pull(build->engine->images, &request, &image, err);
    errand_await(build, sweep_after_pull, NULL, NULL);
    if (r < 0 && build_check(build, err) < 0)
        return error_wrap(err, r, "cannot pull the image");
    if (r < 0 && reference_covers(DEFAULT_IMAGE, without_hub(reference))) {
        build_log(build, LEVEL_WARN, "Using the built-in template 'base' in place of this image: %s", err->message);
        return use_template(build, TEMPLATE_BASE, err);
    }
    if (r < 0)
        return r;
    build_log(build, LEVEL_INFO, "The image is sha256:%s", image.manifest_digest);
    build_set(build, json_pack("{s:s, s:o}", "image", reference, "image_digest",
                               json_sprintf("sha256:%s", image.manifest_digest)));
    use_image(build, image.digest, image.variables);
    return provision(build, err);
}

int origin_prepare(struct build *build, struct error *err)
{
    const char *template = json_get_string(build->recipe, "template"),
               *image = json_get_string(build->recipe, "image") ?: DEFAULT_IMAGE;
    const struct builtin *builtin = builtin_find(json_get_string(build->recipe, "builtin"));
    build_log(build, LEVEL_INFO, "[base] FROM %s", builtin ? builtin->name : template ?: image);
    if (builtin)
        return use_builtin(build, builtin, err);
    if (template)
        return use_template(build, template, err);

    build_set(build, json_pack("{s:O*}", "user", json_object_get(build->recipe, "user")));
    const char *local = template_alias(build->engine, image) ?: template_alias(build->engine, without_hub(image));
    for (builtin = builtins; !local && builtin->name; builtin++)
        if (builtin->image_name && reference_covers(builtin->image_name, without_hub(image)))
            local = builtin->name;
    if (local)
        build_log(build, LEVEL_INFO, "Using the template '%s' for this image", local);
    return local ? use_template(build, local, err) : use_registry(build, image, err);
}
