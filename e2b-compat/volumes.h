/* Volumes on the control plane. Their content has routes of its own (volume_content.c). */
#pragma once

#include "e2b-compat/request.h"

handler handle_create_volume, handle_list_volumes, handle_get_volume, handle_delete_volume;

/* A create's "volumeMounts". What it hands out belongs to the body. */
int volume_mounts_read(const json_t *body, json_t **ret, struct error *err);
json_t *volume_mounts_render(const struct sandbox_record *sandbox);
