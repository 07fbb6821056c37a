#include "server/trust.h"

#include "common/encoding.h"
#include "common/file.h"
#include "engine/id.h"

#define BEGIN "-----BEGIN CERTIFICATE-----"
#define END "-----END CERTIFICATE-----"
#define MARK_BYTES 8

const char *const trust_variables[] = {"NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
                                       NULL};

/* Of Debian, Fedora, SUSE, and macOS or Alpine. */
static const char *const system_bundles[] = {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                                             "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem", NULL};

/* Only certificates, as the file may hold a key too; and each once, as it may be our own bundle of an earlier run. */
static void add_certificates(struct buf *bundle, const char *path)
{
    cleanup_free char *text = NULL;
    if (isempty(path) || file_read(AT_FDCWD, path, &text, NULL) < 0)
        return;
    for (const char *begin, *end = text; (begin = strstr(end, BEGIN)) && (end = strstr(begin, END));) {
        size_t size = (size_t)(end - begin) + strlen(END);
        if (!memmem(buf_data(bundle), bundle->size, begin, size))
            buf_printf(bundle, "%.*s\n", (int)size, begin);
    }
}

static int write_public(const char *directory, const char *name, const char *text, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", directory, name);
    return file_replace(path, 0644, text, strlen(text), err);
}

int trust_publish(const char *cache_dir, const char *authority, char **ret_directory, struct error *err)
{
    cleanup_buf struct buf bundle = {0};
    buf_puts(&bundle, authority);
    for (const char *const *path = system_bundles; *path; path++)
        add_certificates(&bundle, *path);
    for (const char *const *name = trust_variables; *name; name++)
        add_certificates(&bundle, getenv(*name));

    /* Named after the authority, since servers share the cache. */
    uint8_t sum[SHA256_SIZE];
    char mark[2 * MARK_BYTES + 1];
    sha256(authority, strlen(authority), sum);
    cleanup_free char *directory = xasprintf("%s/trust/%s", cache_dir, hex_encode(mark, sum, MARK_BYTES));
    int r = dir_make(directory, 0755, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = write_public(directory, TRUST_AUTHORITY, authority, err);
    if (r >= 0)
        r = write_public(directory, TRUST_BUNDLE, buf_string(&bundle), err);
    if (r >= 0 && !(*ret_directory = realpath(directory, NULL)))
        r = error_set(err, errno, "%s", directory);
    return r;
}

void trust_withdraw(const char *directory)
{
    cleanup_close int dir = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return;
    unlinkat(dir, TRUST_AUTHORITY, 0);
    unlinkat(dir, TRUST_BUNDLE, 0);
    rmdir(directory);
}

/* The bundle is made there, of what that machine trusts. awk drops the repeats, so this can be run again and again. */
int trust_print_installer(const char *directory, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/" TRUST_AUTHORITY, directory), *authority = NULL;
    int r = file_read(AT_FDCWD, path, &authority, err);
    if (r < 0)
        return error_advise(err, r, "Restart the server to get it back");

    printf("alcove_trust=\"${XDG_CACHE_HOME:-$HOME/.cache}/alcove/trust/%s\"\n", basename(directory));
    printf("mkdir -p \"$alcove_trust\"\necho '%s' >\"$alcove_trust/" TRUST_AUTHORITY "\"\n", authority);
    printf("cat \"$alcove_trust/" TRUST_AUTHORITY "\"");
    for (const char *const *bundle = system_bundles; *bundle; bundle++)
        printf(" %s", *bundle);
    for (const char *const *name = trust_variables; *name; name++)
        printf(" \"${%s-}\"", *name);
    printf(" 2>/dev/null |\n"
           "    awk '/" BEGIN "/ { one = \"\" } { one = one $0 \"\\n\" }\n"
           "         /" END "/ && !seen[one]++ { printf \"%%s\", one }' >\"$alcove_trust/new.$$\" || true\n"
           "mv \"$alcove_trust/new.$$\" \"$alcove_trust/" TRUST_BUNDLE "\"\n");
    for (const char *const *name = trust_variables; *name; name++)
        printf("export %s=\"$alcove_trust/" TRUST_BUNDLE "\"\n", *name);
    return 0;
}
