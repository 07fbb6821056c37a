/* The signatures of E2B's upload and download URLs. */
#pragma once

#include "common/base.h"

struct signed_request {
    const char *path, *username; /* As sent. NULL counts as empty. */
    bool write;
    const char *expiration; /* NULL if it never expires. */
};

bool signature_matches(const char *signature, const struct signed_request *request, const char *token);
