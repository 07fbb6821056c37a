/* A build is one blocking function on a thread of its own (run.c, origin.c, steps.c). What only the loop may do, it has
 * done there and waits for (errand.c, machine.c, command.c). queue.c keeps the builds, and log.c what they say. */
#pragma once

#include <semaphore.h>

#include "engine/build/build.h"
#include "engine/image/image.h"
#include "engine/internal.h"
#include "engine/template/settings.h"

struct build;
typedef void errand(struct build *build, void *data);

struct build {
    struct build_record record; /* First, so that a pointer to one is a pointer to the other. */
    struct engine *engine;
    json_t *recipe;
    atomic_bool cancelled; /* The server is stopping. */
    atomic_bool abandoned; /* That, or it is out of time. */
    struct timer *time_limit;
    TAILQ_HEAD(, waiter) waiters;
    TAILQ_ENTRY(build) link;

    /* Under the builder's lock. */
    struct buf log;
    struct buf output; /* The end of what this step's commands wrote. */
    char step[STEP_NAME_SIZE];
    bool log_full;
    errand *errand;

    /* The thread's, and an errand's. */
    void *errand_data;
    sem_t errand_done;
    struct error errand_error, error;
    struct makeup makeup;   /* Of its sandboxes. */
    json_t *variables;      /* The image's. */
    json_t *settings;       /* As far as the steps have come. Replaced, never changed. */
    char key[DIGEST_SIZE];  /* Of all that the steps so far were made from. */
    bool forced;            /* The cache is no longer asked. */
    struct snapshot *layer; /* Held: the latest step's, or the template that it builds on; or NULL. */
    char sandbox[ID_SIZE];  /* Empty while it has none. */
};

struct builder {
    TAILQ_HEAD(, build) builds; /* Newest first. */
    pthread_t loop;
    pthread_mutex_t lock;
    uv_async_t errands;
};

static inline struct build *build_of(const struct build_record *record)
{
    return (struct build *)record;
}

/* queue.c and first_use.c */
void builds_forget_oldest(struct engine *engine);
void waiters_answer(struct build *build);

/* log.c. Any thread. */
void build_log(struct build *build, enum log_level level, const char *format, ...) PRINTF(3, 4);
/* A line that a command wrote. A quiet one is kept only to explain a failure. */
void build_log_output(struct build *build, const char *line, bool quiet);
void build_enter_step(struct build *build, const char *name);
/* Allocated. */
char *build_last_line(struct build *build);
struct progress build_progress(struct build *build);

/* errand.c */
void errands_open(struct builder *builder);
/* Has the loop run it, and waits until errand_finish() is called there. */
int errand_await(struct build *build, errand *run, void *data, struct error *err);
void errand_finish(struct build *build, const struct error *error);
/* Fails if the build is cancelled or out of time. */
int build_check(const struct build *build, struct error *err);

/* machine.c: the build's sandbox. These block. */
/* Boots it from the latest layer, or from the image, unless it has one. Only a `final` one runs the start command. */
int machine_boot(struct build *build, bool final, struct error *err);
void machine_end(struct build *build);
/* Makes the latest layer of it, under the build's key. */
int machine_save(struct build *build, bool with_memory, struct error *err);
/* Returns whether the cache has the build's key. If so, that is now the latest layer. */
bool machine_recall(struct build *build);

/* command.c. These block. */
#define RESULT_MAX ((size_t)KIB(128)) /* A longer one is cut, though not exactly there. */

struct command_spec {
    const char *const *argv; /* NULL to follow the start command. */
    const char *user, *workdir;
    bool quiet;         /* Its output is kept out of the log. */
    struct buf *result; /* If set, this gets its standard output. */
};

struct command;
/* It has the build's variables. */
int command_begin(struct build *build, const struct command_spec *spec, struct command **ret, struct error *err);
/* Returns 1 if it has exited with 0, or 0 if it has not ended within `patience`. Another status is -ECHILD. */
int command_wait(struct command *command, int64_t patience, struct error *err);
/* The process runs on. Accepts NULL. */
void command_leave(struct command *command);
DEFINE_CLEANUP(struct command *, command_leave)
int command_complete(struct build *build, const struct command_spec *spec, struct error *err);
int command_send_file(struct build *build, const char *source, const char *path, struct error *err);

/* origin.c and steps.c. These block, except for the check. */
/* Finds what the recipe begins from, and makes an image fit for sandboxes. */
int origin_prepare(struct build *build, struct error *err);
int step_check(const json_t *step, struct error *err);
int step_run(struct build *build, const json_t *step, struct error *err);
/* Writes /.e2b. */
int step_label(struct build *build, struct error *err);

/* run.c */
void build_run(void *data);
/* Makes the key depend on this too, which it takes. */
void build_mix_key(struct build *build, json_t *ingredient);
/* Replaces the settings by a copy with these members, which it takes. */
void build_set(struct build *build, json_t *members);

/* uploads.c */
char *upload_path(const struct engine *engine, const char *tenant, const char *hash);
/* Blocks. Removes those that no build has asked for lately. */
void uploads_collect(const struct engine *engine);
