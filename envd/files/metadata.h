/* E2B's file metadata: X-Metadata-<key> headers on the wire, extended attributes user.e2b.<key> on disk. */
#pragma once

#include "common/http/reader.h"
#include "common/json.h"

int metadata_from_headers(const struct http_head *head, json_t **ret, struct error *err);
/* Replaces the file's whole set. */
int metadata_store(int fd, json_t *metadata, struct error *err);
/* NULL if the file has none. */
json_t *metadata_load(const char *path);
