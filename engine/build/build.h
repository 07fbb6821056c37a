/* Building templates. Every step runs in a sandbox, and is saved as a snapshot of its disk for the next build. The last
 * snapshot takes the build's tags only once it is whole. Loop thread only.
 *
 * A recipe is JSON, and each member may be absent:
 *
 *     "image", "credentials"  as image/image.h takes them; or
 *     "template"              to build on; or
 *     "builtin"               the name of a built-in one, as its recipe makes it now
 *     "user"                  as whom the steps on an image begin
 *     "steps"                 [{"type", "args", "files", "force", "name"}], with the types and arguments of steps.c
 *     "about"                 a line for the log
 *     "start", "ready"        shell commands
 *     "force"                 nothing is taken from the cache; in a step, nothing from there on */
#pragma once

#include "engine/build/record.h"
#include "engine/engine.h"
#include "engine/template/builtin.h"
#include "engine/template/reference.h"

struct build_request {
    const char *tenant, *name; /* The name may have a tag. */
    const json_t *tags;        /* An array of further ones, or NULL. */
    int64_t cpus, memory_mib;  /* 0: the default. */
    int64_t extra_disk_mib;
};

/* Makes one that waits for its recipe. Fails with -EINVAL, -ERANGE for a size that this host cannot give, or -EDQUOT if
 * too many have not finished. */
int build_new(struct engine *engine, const struct build_request *request, const struct build_record **ret,
              struct error *err);
int build_check_recipe(const json_t *recipe, struct error *err);
/* Queues it. Fails with -EINVAL for a bad recipe, or if it has had one. */
int build_start(const struct build_record *record, json_t *recipe, struct error *err);
/* Fails one that still waits, since no client offers a second recipe and it would count as unfinished for hours. */
void build_refuse(const struct build_record *record, const struct error *why);
/* Walks a tenant's latest, newest first. Start with NULL. */
const struct build_record *build_next(const struct engine *engine, const char *tenant,
                                      const struct build_record *previous);
const struct build_record *build_find(const struct engine *engine, const char *tenant, const char *id);
/* The latest of the builds that gave a release one of its tags. */
const char *release_build_id(const struct snapshot_record *release);

/* For one that is under way. Calls back once it has finished, or with EAGAIN after `patience`, unless that is 0. */
typedef void build_callback(void *data, const struct error *error);
void build_await(const struct build_record *build, int64_t patience, build_callback *done, void *data);

/* An array of {"time", "level", "step", "message"}, from those lines that have that level or a higher one. */
json_t *build_read_log(const struct build_record *record, enum log_level level, size_t offset, size_t limit);

/* NULL if no built-in template has that name, or is meant by that reference. */
const struct builtin *builtin_find(const char *name);
const struct builtin *builtin_of_reference(const char *text);
/* Starts a build of one, unless that is under way already. */
int build_builtin(struct engine *engine, const char *tenant, const struct builtin *builtin,
                  const struct build_record **ret, struct error *err);
/* Whether the name is that of a built-in template which the tenant has yet to get. If so, it is being built now, and
 * this awaits that. */
bool build_await_builtin(struct engine *engine, const char *tenant, const char *text, int64_t patience,
                         build_callback *done, void *data);

/* The archives that COPY steps name by a hash of 64 hex digits, which is the client's own. */
typedef void upload_callback(void *data, const struct error *error);
/* The error is ENOENT if it is not there. */
void upload_look_for(struct engine *engine, const char *tenant, const char *hash, upload_callback *done, void *data);
int64_t upload_max_size(const struct engine *engine);

struct upload;
struct upload *upload_new(struct engine *engine, const char *tenant, const char *hash);
/* Takes what the buffer holds. Call it again only after `done`. The last part makes the archive present. */
void upload_write(struct upload *upload, struct buf *part, bool last, upload_callback *done, void *data);
/* At any time. Nothing is called back afterwards. */
void upload_free(struct upload *upload);
