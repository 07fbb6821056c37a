/* The server as its clients know it, and how it listens in order to be that. */
#pragma once

#include "server/config.h"

#define SITE_HOST_SIZE 201 /* Leaves room for a sandbox's label in front. */

struct site {
    bool https;
    char host[SITE_HOST_SIZE];       /* In lowercase. An IPv6 address has no brackets. */
    char parent[SITE_HOST_SIZE + 8]; /* Sandboxes have their names below this. Nearly always the host itself. */
    unsigned port;                   /* 0: the one that the listener gets. */
};

/* "https://sandbox.example.com", with a port if wanted. */
int site_parse(const char *url, struct site *ret, struct error *err);
/* Also refuses settings that contradict each other. Without a public URL the site is http://localhost:0. */
int site_from_config(const struct config *config, struct site *ret, struct error *err);

/* Whether the host is an IP address, below which sandboxes can have no names. */
bool site_is_address(const struct site *site);
/* Whether the host means this machine to every client. */
bool site_is_local(const struct site *site);
/* Whether TLS ends in this server, and not in a proxy. */
bool site_serves_tls(const struct site *site, const struct config *config);

/* Where to listen, for address_parse(). */
char *site_listener(const struct site *site, const struct config *config);
/* A host of the site, and its port unless that is the scheme's own. */
char *site_authority(const struct site *site, const char *host);
const char *site_scheme(const struct site *site);
