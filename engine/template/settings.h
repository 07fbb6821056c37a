/* What a built template says about its sandboxes. It is JSON, which is also the stored form: add to it, and change
 * nothing. Every member may be absent.
 *
 *     "user", "workdir"         the defaults of commands
 *     "build_variables"         from ENV steps: for later steps and the two commands, here and in derived templates
 *     "start", "ready"          each {"command", "user", "workdir"}. The first runs at every boot
 *     "systemd"                 true if a VM's pid 1 is that of the image, where it has one
 *     "image", "image_digest"   the reference that it began from, and the digest of that image's manifest */
#pragma once

#include "common/json.h"

#define START_TAG "startCmd" /* That of the start command's process. */

static inline const char *settings_user(const json_t *settings)
{
    return json_get_string(settings, "user") ?: "user";
}

/* Empty for the user's home. */
static inline const char *settings_workdir(const json_t *settings)
{
    return json_get_string(settings, "workdir") ?: "";
}
