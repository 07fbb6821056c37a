/* Installs the "files" of a claim. Their format is part of envd/protocol.h: add to it, and change nothing.
 *
 *     [{"text": TEXT, "places": [{"path", "how", "mode", "needs", "seeds"}, ...]}, ...]
 *
 *     how    "create" (the default)  TEXT is the whole file, unless something else is there
 *            "replace"               TEXT is the whole file, whatever the image had there
 *            "append"                TEXT is a part of the file
 *     mode   The file's permissions; 0644 by default.
 *     needs  A path without which this place is skipped.
 *     seeds  For "append": a missing file begins as a copy of the first of these that exists.
 *
 * A path appears only once. If it is a link into PROVISION_DIR, it stands for that link's target; "append" follows
 * other links too.
 *
 * The disk remembers what it was last given, and only differences from that are applied. So a file that the guest has
 * changed or removed stays so, while text that the host has changed or no longer sends is taken back wherever it
 * still stands as it was written. */
#pragma once

#include "common/json.h"

#define PROVISION_DIR "/etc/alcove/"

/* Does what it can. What lacked room is tried again at the next claim. */
void provision_install(const json_t *files);
