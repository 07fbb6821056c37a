/* What every guest is given so that its programs can use the network: the resolver, the authorities to trust, and as
 * much of the host's package settings as the operator shares. It is made once, and then only read, from any thread. */
#pragma once

#include "common/json.h"
#include "engine/id.h"
#include "engine/template/template.h"

enum sharing {
    SHARE_NONE,
    SHARE_TRUST,
    SHARE_ALL
};

struct provision {
    json_t *files;            /* For envd's claim. */
    json_t *variables;        /* Defaults, which a sandbox's own override. */
    json_t *registries;       /* The destinations (egress/target.h) that package clients in guests will use. */
    char digest[DIGEST_SIZE]; /* Of the files. */
};

/* `authority` is the certificate, in PEM, under which the gateway intercepts TLS. */
int provision_open(struct provision *provision, enum sharing sharing, const struct template *base,
                   const char *cache_dir, const char *authority, struct error *err);
void provision_close(struct provision *provision);
