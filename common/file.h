/* Blocking helpers for files. `dir` is a directory descriptor or AT_FDCWD. */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "common/buf.h"
#include "common/error.h"

int write_all(int fd, const void *data, size_t size);

/* Reads a small file whole, less a final newline. */
int file_read(int dir, const char *path, char **ret, struct error *err);
/* Reads the number after `key` at the start of a line, as in /proc/meminfo; with "" the file's first number. */
int file_read_number(int dir, const char *path, const char *key, int64_t *ret);
/* Writes to a knob of the kernel, which must exist. */
int file_set(int dir, const char *path, struct error *err, const char *format, ...) PRINTF(4, 5);
/* Creates or overwrites a file in place. */
int file_write(int dir, const char *path, mode_t mode, const char *text, struct error *err);
/* Replaces a file so that a power cut leaves the old one or the new one. */
int file_replace(const char *path, mode_t mode, const void *data, size_t size, struct error *err);
/* Makes a file or a directory durable. */
int file_sync(const char *path, struct error *err);
/* Renames a finished file into place and makes both durable. */
int file_commit(const char *temporary, const char *path, struct error *err);
/* Makes a new file that shares the blocks of `source`, which must be on the same filesystem. */
int file_reflink(const char *source, const char *path, struct error *err);

/* The same if it can, and else a copy that keeps the holes. */
int file_copy(const char *source, const char *path, struct error *err);

/* Makes a directory and its missing parents. Those it makes go to uid and gid, unless these are -1. */
int dir_make(const char *path, mode_t mode, uid_t uid, gid_t gid, struct error *err);
/* The names in a directory, sorted, without "." and "..". */
int dir_list(int dir, const char *path, char ***ret, struct error *err);
/* Removes a file or a tree. It follows no link and stops at mounts. A missing path is no error. */
int tree_remove(const char *path, struct error *err);
