/* What the engine's users of libcurl share: a pool of handles, which keep their connections. Thread-safe. */
#pragma once

#include <curl/curl.h>

#include "common/error.h"

DEFINE_CLEANUP(struct curl_slist *, curl_slist_free_all)

struct web;

int web_open(struct web **ret, struct error *err);
void web_close(struct web *web);

/* The handle has the options that suit a threaded server, and no others. */
CURL *web_borrow(struct web *web);
void web_return(struct web *web, CURL *curl);

void web_add_header(struct curl_slist **headers, const char *name, const char *value);
/* Makes libcurl add an AWS Signature Version 4. */
void web_sign(CURL *curl, const char *region, const char *service, const char *key_id, const char *secret);
/* Whether it can become part of a host's name. */
bool web_region_valid(const char *region);

/* An http:// or https:// URL without its final slashes, allocated. NULL if it is none, or has a user or a query. */
char *web_endpoint(const char *text);
/* Whether it has no space and no control character, and so cannot break out of a header. */
bool web_word_valid(const char *text);
