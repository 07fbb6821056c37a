/* What the routes for sandboxes and for templates share. */
#pragma once

#include "native-api/request.h"

#define DISK_MAX_MIB 131072

/* changes.c */
extern const struct field create_fields[], patch_fields[];
handler handle_create_sandbox, handle_patch_sandbox;

/* templates.c */
struct release {
    char reference[3 * NAME_SIZE + 8]; /* As the engine knows it. If there is no such release, it names none there. */
    char digest[DIGEST_SIZE];          /* Empty then. */
};

/* Fails with -EINVAL if the text is no reference at all. */
int release_look_up(const struct request *request, const char *text, struct release *ret, struct error *err);

/* Of the release that is this snapshot. */
char *release_digest(const char *snapshot, char digest[static DIGEST_SIZE]);
/* As the keys of an object. */
json_t *template_names(const struct request *request);
/* The item is a name. NULL if no template has it. */
json_t *template_render(const void *item, const struct request *request);

/* sandboxes.c */
json_t *render_resources(const struct resources *size);
/* Adds "template" and "template_digest". */
json_t *add_template(json_t *object, const struct sandbox_record *sandbox);
