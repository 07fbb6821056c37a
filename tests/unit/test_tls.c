#include <openssl/x509v3.h>
#include <sys/stat.h>

#include "common/authority.h"
#include "common/file.h"
#include "common/link.h"
#include "common/tls.h"
#include "support.h"

static struct stream *client, *server;
static int fds[2];

static char *new_authority(const char *file)
{
    struct error err;
    char *pem = NULL;
    require_ok(authority_load_or_make(scratch_path(file), "test", &pem, &err), err);
    return pem;
}

static SSL_CTX *server_context(const char *pem, int days)
{
    struct authority authority;
    require_int(authority_parse(pem, &authority, NULL), 0);
    CLEANUP(EVP_PKEY_free) EVP_PKEY *key = authority_new_key();
    CLEANUP(X509_free) X509 *leaf = authority_issue(&authority, key, (char *[]){"*.a.test", "192.0.2.1", NULL}, days);
    authority_done(&authority);
    SSL_CTX *context = tls_server_context();
    require(leaf && SSL_CTX_use_cert_and_key(context, leaf, key, NULL, 1));
    return context;
}

static struct stream *over_link(int fd)
{
    struct link *link = link_new(NULL, NULL);
    link_attach(link, fd);
    return link_stream(link);
}

/* The server's certificate is from the authority in "ours". */
static void connect_over(struct stream *(*transport)(int fd), const char *name, const char *trusted, int days)
{
    cleanup_free char *ours = new_authority("ours"), *theirs = new_authority(trusted);
    CLEANUP(SSL_CTX_free) SSL_CTX *serving = server_context(ours, days), *dialling = tls_client_context();
    require_int(tls_trust(dialling, theirs), 1);
    make_socket_pair(fds, KIB(32));
    server = tls_accept(transport(fds[0]), serving);
    client = tls_connect(transport(fds[1]), dialling, name);
}

static void establish(void)
{
    connect_over(stream_new_socket, "www.a.test", "ours", 1);
    run_until(tls_established(client) && tls_established(server));
}

static void free_both(void)
{
    stream_free(TAKE(client));
    stream_free(TAKE(server));
}

/* Returns whether all has arrived, and the end too. */
static bool transfer(struct stream *from, struct stream *to, size_t counts[static 2], size_t total)
{
    size_t size = stream_congested(from) ? 0 : random_below(KIB(100));
    size = MIN(size, total - counts[0]);
    pattern_append(&from->out, counts[0], size);
    counts[0] += size;
    from->shutdown = counts[0] == total;

    require(!to->broken && to->in.size <= STREAM_WINDOW + KIB(16));
    size = random_below(KIB(100));
    size = MIN(size, to->in.size);
    require(pattern_follows(buf_data(&to->in), counts[1], size));
    buf_consume(&to->in, size);
    counts[1] += size;
    stream_kick(from);
    stream_kick(to);
    return counts[1] == total && to->eof && from->closed;
}

static void require_both_ways(struct stream *(*transport)(int fd))
{
    connect_over(transport, "www.a.test", "ours", 1);
    size_t up[2] = {0}, down[2] = {0};
    run_until((int)transfer(client, server, up, MIB(1)) & (int)transfer(server, client, down, MIB(3)));
    free_both();
}

TEST(tls, carries_both_directions_and_their_ends_over_a_socket)
{
    require_both_ways(stream_new_socket);
}

TEST(tls, carries_both_directions_and_their_ends_over_a_link)
{
    require_both_ways(over_link);
}

TEST(tls, a_reader_that_stops_holds_up_the_writer)
{
    establish();
    size_t written = 0;
    for (; !stream_congested(client) && written < (size_t)MIB(8); written += KIB(16), settle()) {
        pattern_append(&client->out, written, KIB(16));
        stream_kick(client);
    }
    require(written < 4 * STREAM_WINDOW);
    free_both();
}

TEST(tls, an_address_is_verified_as_one)
{
    connect_over(stream_new_socket, "192.0.2.1", "ours", 1);
    run_until(tls_established(client) && tls_established(server));
    require_text(SSL_get_servername(tls_session(server), TLSEXT_NAMETYPE_host_name), NULL);
    free_both();
}

static void free_client(void *data)
{
    if (client->broken) {
        require_text(tls_failure(client), data);
        stream_free(TAKE(client));
    }
}

static void require_refused(const char *name, const char *trusted, int days, char *why)
{
    connect_over(stream_new_socket, name, trusted, days);
    stream_set_owner(client, free_client, why);
    buf_puts(&client->out, "secret");
    run_until(!client && server->eof);
    require(server->broken && server->in.size == 0);
    require(strstr(tls_failure(server), "alert"));
    free_both();
}

TEST(tls, a_bad_certificate_gets_an_alert_and_no_data)
{
    require_refused("a.b.a.test", "ours", 1, "hostname mismatch");
    require_refused("192.0.2.2", "ours", 1, "IP address mismatch");
    require_refused("www.a.test", "theirs", 1, "unable to get local issuer certificate");
    require_refused("www.a.test", "ours", -1, "certificate has expired");
}

TEST(tls, a_name_that_cannot_be_verified_fails_and_the_owner_hears_of_it)
{
    connect_over(stream_new_socket, "", "ours", 1);
    stream_set_owner(client, free_client, (char[]){"the name cannot be verified"});
    run_until(!client);
    free_both();
}

TEST(tls, a_peer_that_leaves_during_the_handshake_breaks_it)
{
    connect_over(stream_new_socket, "www.a.test", "ours", 1);
    stream_free(TAKE(client));
    run_until(server->eof);
    require_text(tls_failure(server), "the connection ended during the handshake");
    free_both();
}

TEST(tls, a_forged_record_breaks_it)
{
    establish();
    send_bytes(fds[1], "\x17\x03\x03\x00\x20................................", 37);
    run_until(server->eof);
    require(server->broken && server->in.size == 0);
    free_both();
}

TEST(tls, a_reset_is_not_taken_for_an_end)
{
    connect_over(over_link, "www.a.test", "ours", 1);
    buf_puts(&server->out, "half");
    server->shutdown = server->reset = true;
    run_until(client->eof);
    require(client->broken);
    free_both();
}

TEST(authority, is_made_once_for_root_alone)
{
    cleanup_free char *made = new_authority("a"), *loaded = new_authority("a"), *other = new_authority("b");
    cleanup_free char *shown = authority_public_part(made), *shown_again = authority_public_part(loaded);
    struct stat st;
    require(stat(scratch_path("a"), &st) == 0 && (st.st_mode & 0777) == 0600);
    require_text(shown, shown_again);
    require(!strstr(shown, "PRIVATE") && !strstr(other, shown));
}

TEST(authority, refuses_a_file_that_would_show_its_key_or_has_the_wrong_one)
{
    cleanup_free char *a = new_authority("a"), *b = new_authority("b"), *shown = authority_public_part(a);
    cleanup_free char *swapped = xasprintf("%s%s", a + strlen(shown), shown);
    cleanup_free char *mixed = xasprintf("%s%s", shown, strstr(b, "-----BEGIN PRIVATE"));
    for (const char *const *text = (const char *const[]){swapped, mixed, shown, "", NULL}; *text; text++) {
        char *pem = NULL;
        require_int(file_write(AT_FDCWD, scratch_path("c"), 0600, *text, NULL), 0);
        require_int(authority_load_or_make(scratch_path("c"), "test", &pem, NULL), -EINVAL);
        require(!pem);
    }
}
