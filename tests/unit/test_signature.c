#include "e2b-compat/signature.h"
#include "support.h"

#define TOKEN "0tQG31xiMp0IOQfaz9dcwi72L1CPo8e0"
/* E2B's own test vector. The others were made with `openssl sha256 -binary | base64`. */
#define READ_HELLO "v1_gUtH/s9YCJWgCizjfUxuWfhFE4QSydOWEIIvfLwDr6E"

static const struct signed_request read_hello = {.path = "hello.txt", .username = "user"};

TEST(signature, known_signatures_match)
{
    require(signature_matches(READ_HELLO, &read_hello, TOKEN));
    require(signature_matches("v1_ZT53BiBD4QQrG5zZadAN+p3fugqwZKRUB51wzWmOQTU",
                              &(struct signed_request){"hello.txt", "user", true, "1700000000"}, TOKEN));
    require(signature_matches("v1_b0/vlp4Hh00kMf4nPpAmfrrNw3zVzqbxWu5g9z18bpE", &(struct signed_request){0}, TOKEN));
}

TEST(signature, every_part_of_the_request_is_signed)
{
    const struct signed_request others[] = {
        {"./hello.txt", "user", false, NULL}, {"hello.txt", "root", false, NULL}, {"hello.txt", NULL, false, NULL},
        {"hello.txt", "user", true, NULL},    {"hello.txt", "user", false, ""},
    };
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        require(!signature_matches(READ_HELLO, &others[i], TOKEN));
    require(!signature_matches(READ_HELLO, &read_hello, TOKEN "0"));
}

TEST(signature, only_the_exact_text_matches)
{
    const char *const signatures[] = {NULL, "", "v1_", (READ_HELLO "="), &READ_HELLO[3]};
    for (size_t i = 0; i < ARRAY_SIZE(signatures); i++)
        require(!signature_matches(signatures[i], &read_hello, TOKEN));
}
