/* What the gateway reads from guests. Each parser also gets mangled input, for the sanitizers to judge. */
#include "common/tls.h"
#include "egress/gateway/question.h"
#include "egress/gateway/sniff.h"
#include "egress/gateway/swap.h"
#include "support.h"

#define MANGLINGS 3000
#define PASSWORD "${e2b.secrets.pw}"

static char name[HOST_NAME_SIZE];

/* In memory of just its size, so that reading past it shows. */
static struct buf mangled(const void *data, size_t size)
{
    size = random_below(4) == 0 ? 1 + random_below(size) : size;
    struct buf copy = {memcpy(xzalloc(size), data, size), 0, size, size};
    for (size_t changes = random_below(4); changes > 0; changes--)
        copy.memory[random_below(size)] = (char)random_below(256);
    return copy;
}

static enum speech sniff_bytes(const void *data, size_t size)
{
    return sniff(&(struct buf){(char *)data, 0, size, size}, name);
}

static struct buf client_hello(const char *server)
{
    CLEANUP(SSL_CTX_free) SSL_CTX *context = tls_client_context();
    SSL *ssl = SSL_new(context);
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_tlsext_host_name(ssl, server);
    SSL_connect(ssl);
    char *data;
    size_t size = (size_t)BIO_get_mem_data(SSL_get_wbio(ssl), &data);
    struct buf hello = {0};
    buf_append(&hello, data, size);
    SSL_free(ssl);
    return hello;
}

TEST(sniff, a_hello_gives_its_name_once_it_is_whole)
{
    cleanup_buf struct buf hello = client_hello("API.Example.com"), nameless = client_hello(NULL);
    for (size_t size = 0; size < hello.size; size++)
        require_int(sniff_bytes(buf_data(&hello), size), SPEECH_UNCLEAR);
    require_int(sniff(&hello, name), SPEECH_TLS);
    require_text(name, "api.example.com");
    require(sniff(&nameless, name) == SPEECH_TLS && isempty(name));
    for (int i = 0; i < MANGLINGS; i++) {
        cleanup_buf struct buf bytes = mangled(buf_data(&hello), hello.size);
        require(sniff(&bytes, name) == SPEECH_TLS || isempty(name) || buf_data(&bytes)[0] != buf_data(&hello)[0]);
    }
}

TEST(sniff, only_an_unambiguous_request_gives_a_name)
{
    const struct {
        const char *text, *name;
        enum speech speech;
    } cases[] = {
        {"GET / HTTP/1.1\r\nHost: A.example:80\r\n\r\n", "a.example", SPEECH_HTTP},
        {"GET / HTTP/1.1\r\nHost: a.example:80@b.example\r\n\r\n", "", SPEECH_HTTP},
        {"GET / HTTP/1.1\r\nHost: 198.51.100.1\r\n\r\n", "", SPEECH_HTTP},
        {"GET / HTTP/1.1\r\nHost: a.example\r\n", "", SPEECH_UNCLEAR},
        {"GET / HTTP/1.1\r\nHost: a.example\r\nhost: b.example\r\n\r\n", "", SPEECH_OTHER},
        {"GET http://b.example/ HTTP/1.1\r\nHost: a.example\r\n\r\n", "", SPEECH_OTHER},
        {"SSH-2.0-OpenSSH\r\n", "", SPEECH_OTHER},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        require_int(sniff_bytes(cases[i].text, strlen(cases[i].text)), cases[i].speech);
        require_text(name, cases[i].name);
    }
}

TEST(question, is_read_or_refused)
{
    const char query[] = "\x12\x34\x01\0\0\1\0\0\0\0\0\0\1A\7example\0\0\1\0\1";
    struct question question;
    require_int(question_parse(query, sizeof(query) - 1, &question), 0);
    require(streq(question.name, "a.example") && question.type == ns_t_a);
    for (size_t size = 0; size < sizeof(query) - 1; size++)
        require_int(question_parse(query, size, &question), -EBADMSG);

    const char dotted[] = "\x12\x34\x01\0\0\1\0\0\0\0\0\0\x09"
                          "a.example\0\0\1\0\1";
    require(question_parse(dotted, sizeof(dotted) - 1, &question) == 0 && isempty(question.name));
    for (int i = 0; i < MANGLINGS; i++) {
        cleanup_buf struct buf bytes = mangled(query, sizeof(query) - 1), answer = {0};
        if (question_parse(buf_data(&bytes), bytes.size, &question) < 0)
            continue;
        question_pass_answer(&question, &bytes, NS_PACKETSZ, &answer);
        require(answer.size == bytes.size && memcmp(buf_data(&answer), buf_data(&bytes), bytes.size) == 0);
    }
}

TEST(swap, finds_a_placeholder_however_it_is_escaped_and_escapes_its_value)
{
    const struct {
        enum syntax syntax;
        const char *text, *filled;
    } cases[] = {
        {SYNTAX_RAW, "$" PASSWORD "${e2b.secrets.other}", "$a\"&" PASSWORD "${e2b.secrets.other}"},
        {SYNTAX_FORM, "p=%24%7be2b.secrets.pw%7D&q=%2", "p=a%22%26%24%7Be2b.secrets.pw%7D&q=%2"},
        {SYNTAX_JSON, "[\"\\u0024{e2b.secrets.pw}\"]", "[\"a\\\"&" PASSWORD "\"]"},
        {SYNTAX_JSON, "[\"\\\\u0024{e2b.secrets.pw}\"]\\", "[\"\\\\u0024{e2b.secrets.pw}\"]\\"},
    };
    cleanup_json json_t *values = json_pack("{s:s}", PASSWORD, "a\"&" PASSWORD);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cleanup_buf struct buf out = {0};
        struct swap_text text = {cases[i].text, strlen(cases[i].text), cases[i].syntax};
        require_int(swap_fill(text, values, values, KIB(1), &out), 0);
        require_text(buf_string(&out), cases[i].filled);
        require_int(swap_fill(text, values, values, out.size + 1, &out), -EFBIG);
        for (int round = 0; round < MANGLINGS; round++) {
            cleanup_buf struct buf bytes = mangled(text.data, text.size), filled = {0};
            require_int(swap_fill((struct swap_text){buf_data(&bytes), bytes.size, text.syntax}, values, values, KIB(1),
                                  &filled),
                        0);
        }
    }
}
