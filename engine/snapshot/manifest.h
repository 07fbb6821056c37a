/* A snapshot in the pool is a directory: the disk's image, and whatever files the runtime saved of memory. Its
 * manifest, which the database keeps, tells whether they are still as they were. The disk and SNAPSHOT_MEMORY are too
 * large to read at every start, so their size and time of change stand for them. Other files are checksummed. These
 * calls block. */
#pragma once

#include "common/error.h"

#define SNAPSHOT_DISK "disk"

/* Makes the files durable, and describes them. */
int manifest_seal(const char *directory, char **ret_manifest, struct error *err);
/* For a snapshot that nobody would want after a power cut. */
int manifest_seal_unsynced(const char *directory, char **ret_manifest, struct error *err);
/* -EBADMSG if something is missing, cut or altered. */
int manifest_check(const char *directory, const char *manifest, bool disk_only, struct error *err);
bool manifest_has_memory(const char *manifest);

/* A number that changes whenever a file in the directory is written, added or removed; 0 if it cannot be read. */
uint64_t manifest_stamp(const char *directory);
