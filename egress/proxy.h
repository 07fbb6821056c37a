/* An upstream proxy, as a policy or the settings name it. */
#pragma once

#include "egress/target.h"

struct proxy {
    bool http; /* Else SOCKS5. */
    bool tls;
    struct endpoint endpoint;
    char *username, *password; /* Both NULL, or neither. */
    char *server_name;         /* To verify in place of the host, or NULL. */
    char *authorities;         /* PEM to verify with in place of the operator's, or NULL. */
};

/* "socks5://", "http://" or "https://", "user:password@" if wanted, and a host and port. No error shows the password.
 */
int proxy_parse_url(const char *url, struct proxy **ret, struct error *err);
/* {"address": "host:port" or a URL, "username", "password", "tls": {"server_name", "authorities"}} */
int proxy_parse(const json_t *description, struct proxy **ret, struct error *err);
struct proxy *proxy_copy(const struct proxy *proxy);
bool proxy_equal(const struct proxy *a, const struct proxy *b);
void proxy_free(struct proxy *proxy);
DEFINE_CLEANUP(struct proxy *, proxy_free)
