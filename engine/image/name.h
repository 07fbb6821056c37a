/* References to images, in the grammar of "docker pull": [host[:port]/]repository[:tag][@sha256:digest] */
#pragma once

#include "engine/id.h"

#define DOCKER_HUB "docker.io"
#define IMAGE_HOST_SIZE 264

struct image_name {
    char host[IMAGE_HOST_SIZE]; /* With its port, if one was given. */
    char repository[256];
    char tag[129];
    char digest[DIGEST_SIZE]; /* Empty if there is none. It counts before the tag. */
};

int image_name_parse(const char *text, struct image_name *ret, struct error *err);
/* Lowercases "host[:port]", and gives Docker Hub its one name. */
int image_host_parse(const char *text, char ret[static IMAGE_HOST_SIZE], struct error *err);
/* The digits of "sha256:digits", or NULL. */
const char *image_digest_digits(const char *text);
