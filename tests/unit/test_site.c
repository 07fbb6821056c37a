#include "common/authority.h"
#include "server/certificate.h"
#include "support.h"

#define DAY SECONDS(24 * 3600)

TEST(site, a_url_gives_the_domain_and_the_listener)
{
    static const struct {
        const char *url, *domain, *listener;
    } cases[] = {
        {"HTTPS://Sandbox.Example.com/", "sandbox.example.com", ":443"},
        {"https://example.com:80", "example.com:80", ":80"},
        {"http://example.com:80", "example.com", ":80"},
        {"http://localhost:4780", "localhost:4780", "127.0.0.1:4780"},
        {"https://localhost", "alcove.localhost", "127.0.0.1:443"},
        {"https://e2b.localhost:1", "e2b.localhost:1", "127.0.0.1:1"},
        {"https://localhost.example.com:2", "localhost.example.com:2", ":2"},
        {"https://127.0.0.1.example.com:2", "127.0.0.1.example.com:2", ":2"},
        {"https://127.0.0.2:3", "127.0.0.2:3", "127.0.0.2:3"},
        {"https://[::1]", "[::1]", "[::1]:443"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct config config = {.public_url = cases[i].url};
        struct site site;
        struct error err;
        require_ok(site_from_config(&config, &site, &err), err);
        cleanup_free char *domain = site_authority(&site, site.parent), *listener = site_listener(&site, &config);
        const char *port =
            startswith(listener, "[::]") ? startswith(listener, "[::]") : startswith(listener, "0.0.0.0");
        require_text(domain, cases[i].domain);
        require_text(port ? port : listener, cases[i].listener);
    }
}

TEST(site, listen_moves_the_listener_and_only_a_proxy_takes_tls_away)
{
    struct config config = {.public_url = "https://example.com", .listen = "127.0.0.1:1"};
    struct site site;
    require_int(site_from_config(&config, &site, NULL), 0);
    cleanup_free char *moved = site_listener(&site, &config);
    require(streq(moved, "127.0.0.1:1") && site_serves_tls(&site, &config));

    config = (struct config){.public_url = config.public_url, .behind_proxy = true};
    cleanup_free char *usual = site_listener(&site, &config);
    require(streq(usual, DEFAULT_LISTEN) && !site_serves_tls(&site, &config));
}

TEST(site, refuses_what_is_not_a_scheme_a_host_and_a_port)
{
    static const char *const urls[] = {
        "",
        "ftp://a",
        "https://",
        "https://a/b",
        "https://a?b",
        "https://u@a",
        "https://a:",
        "https://a:65536",
        "https://a..b",
        "https://a.",
        "https://*.a",
        "https://-a.b",
        "https://a b",
        "https://[::1",
        "https://[::1]x",
        "https://[a.b]",
        "https://1.2.3.256",
        "http://0.0.0.0:80",
    };
    for (size_t i = 0; i < ARRAY_SIZE(urls); i++)
        require_int(site_parse(urls[i], &(struct site){0}, NULL), -EINVAL);
}

TEST(site, a_generated_certificate_is_renewed_well_before_it_expires)
{
    struct site site;
    struct error err;
    cleanup_free char *authority = NULL;
    CLEANUP(certificate_free) struct certificate *certificate = NULL;
    require_ok(site_parse("https://example.com", &site, &err), err);
    require_ok(authority_load_or_make(scratch_path("authority"), "test", &authority, &err), err);
    require_ok(certificate_generate(&site, authority, &certificate, &err), err);
    require(certificate_covers_host(certificate) && certificate_covers_sandboxes(certificate));

    int64_t now = clock_wall(), end = now + certificate_days_left(certificate) * DAY;
    CLEANUP(X509_free) X509 *first = X509_dup(SSL_CTX_get0_certificate(certificate_context(certificate, now)));
    require(X509_cmp(first, SSL_CTX_get0_certificate(certificate_context(certificate, now + DAY))) == 0);
    require(X509_cmp(first, SSL_CTX_get0_certificate(certificate_context(certificate, end - 30 * DAY))) != 0);
}
