/* What the routes of templates, their builds and their uploads share. */
#pragma once

#include "e2b-compat/request.h"
#include "engine/build/build.h"

handler handle_request_build, handle_build_builtin, handle_upload_link, handle_start_build, handle_build_status;
handler handle_list_templates, handle_get_template, handle_get_template_v2, handle_alias, handle_list_builtins;
handler handle_assign_tags, handle_remove_tags, handle_list_tags;

const char *build_status(const struct build_record *build);
/* With its namespace. */
json_t *template_full_name(const struct request *request, const char *name);
/* Where the tenant's files with that hash can be put, without a key. Allocated. */
char *upload_link(const struct request *request, const char *hash);

static inline json_t *json_uuid(const char *id)
{
    return json_string(id_format_uuid(id, (char[UUID_SIZE]){0}));
}
