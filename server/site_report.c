#include "server/site_report.h"

#include <netdb.h>
#include <stdarg.h>

#include "common/encoding.h"
#include "server/certificate.h"
#include "server/site.h"

#define EXPIRY_WARNING_DAYS 14

enum grade {
    GRADE_OK,
    GRADE_WARN,
    GRADE_FAIL
};

/* Returns false for a failure. */
static PRINTF(3, 4) bool report(enum grade grade, const char *remedy, const char *format, ...)
{
    static const char *const labels[] = {"ok  ", "warn", "FAIL"};
    printf("%s  ", labels[grade]);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    printf("%s%s\n", remedy ? "\n      Remedy: " : "", remedy ? remedy : "");
    return grade != GRADE_FAIL;
}

/* It cannot tell whether the address is the right one, which may be a proxy's or a router's, so it shows it. */
static bool check_name(const struct site *site, const char *name, const char *shown)
{
    struct addrinfo *found;
    int r = getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (r != 0 && site_is_local(site))
        return report(GRADE_WARN, "apt-get install libnss-myhostname",
                      "DNS: browsers and curl find %s by themselves, but Node and Python will not", shown);
    if (r != 0)
        return report(GRADE_FAIL, "add a DNS record of that name, with the address at which clients reach this host",
                      "DNS: %s does not resolve: %s", shown, gai_strerror(r));
    char address[NI_MAXHOST] = "";
    getnameinfo(found->ai_addr, found->ai_addrlen, address, sizeof(address), NULL, 0, NI_NUMERICHOST);
    freeaddrinfo(found);
    return report(GRADE_OK, NULL, "DNS: %s is %s", shown, address);
}

static bool check_dns(const struct site *site, bool host_is_used)
{
    if (site_is_address(site))
        return report(GRADE_WARN, "give --public-url a name with a wildcard record",
                      "DNS: %s is an address, so getHost() and SDKs before 2.7 will not work", site->host);
    /* A name that nobody has asked for, so that no cache answers. */
    char id[ID_SIZE];
    cleanup_free char *sandbox = xasprintf("80-%s.%s", hex_random(id, sizeof(id)), site->parent);
    cleanup_free char *wildcard = xasprintf("*.%s", site->parent);
    bool host_found = !host_is_used || check_name(site, site->host, site->host);
    return check_name(site, sandbox, wildcard) && host_found;
}

static bool check_operators(const struct site *site, const struct certificate *certificate)
{
    struct error err;
    int days = certificate_days_left(certificate);
    if (certificate_verify(certificate, &err) < 0)
        report(GRADE_WARN, "put the intermediate certificates after it, or have clients trust its authority",
               "certificate: this host does not trust it: %s", err.message);
    if (!site_is_address(site) && !certificate_covers_sandboxes(certificate))
        return report(GRADE_FAIL, "get a certificate that has that name too",
                      "certificate: it is not for *.%s, which sandboxes' ports need", site->parent);
    bool expiring = days < EXPIRY_WARNING_DAYS;
    return report(expiring ? GRADE_WARN : GRADE_OK, expiring ? "renew it, and send the server SIGHUP" : NULL,
                  "certificate: valid for %d more day%s", days, days == 1 ? "" : "s");
}

bool site_report(const struct config *config)
{
    struct site site;
    struct error err;
    if (site_from_config(config, &site, &err) < 0)
        return report(GRADE_FAIL, NULL, "public URL: %s", err.message);
    if (!config->public_url)
        return true;

    CLEANUP(certificate_free) struct certificate *certificate = NULL;
    bool good = true;
    if (!config->tls_certificate && site.https)
        report(GRADE_OK, NULL, "certificate: %s",
               config->behind_proxy ? "left to the proxy"
                                    : "from the server's own authority, which 'alcove env' exports");
    else if (!config->tls_certificate)
        report(GRADE_WARN, "begin --public-url with https://",
               "certificate: none, so keys travel in clear text, and SDKs before 2.7 cannot connect");
    else if (certificate_load(&site, config->tls_certificate, config->tls_key, &certificate, &err) < 0)
        good = report(GRADE_FAIL, "mend 'tls.certificate' and 'tls.key', or remove both to get a generated one",
                      "certificate: %s", err.message);
    else
        good = check_operators(&site, certificate);
    return check_dns(&site, !certificate || certificate_covers_host(certificate)) && good;
}
