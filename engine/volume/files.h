/* What a call (call.h) does to a volume's files. */
#pragma once

#include "engine/volume/call.h"

/* Makes it absolute, without ".", ".." and needless slashes. Above the root there is the root. */
char *files_clean_path(const char *path);
/* Blocks. Takes the next step, given the call's root. */
int files_step(struct volume_call *call);
