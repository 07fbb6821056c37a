/* The first bytes of a guest's connection: a TLS hello, or an HTTP request. Once the gateway has made up its mind, more
 * bytes do not change it, so a guest gains nothing by how it splits them. A name is in the form that policies use. */
#include "egress/gateway/sniff.h"
#include "fuzz.h"

#define PREFIXES 3

static enum speech sniff_first(struct input input, size_t size, char name[static HOST_NAME_SIZE])
{
    return sniff(&(struct buf){(char *)input.data, 0, size, size}, name);
}

static bool run(struct input input)
{
    char name[HOST_NAME_SIZE], other[HOST_NAME_SIZE];
    enum speech speech = sniff_first(input, input.size, name);
    for (size_t i = 1; i <= PREFIXES; i++) {
        enum speech early = sniff_first(input, input.size * i / (PREFIXES + 1), other);
        check(early == SPEECH_UNCLEAR || (early == speech && streq(other, name)));
    }
    if (isempty(name))
        return false;
    check(speech == SPEECH_TLS || speech == SPEECH_HTTP);
    check(host_name_parse(name, strlen(name), other) >= 0 && streq(name, other));
    return true;
}

#define HELLO_START "\1\0\0\x3d\3\3"
#define HELLO_REST /* The random bytes, no session, one cipher, no compression, and the name. */ \
    "................................\0\0\2\x13\1\1\0\0\x12\0\0\0\x0e\0\x0c\0\0\x09Z.example"

static const struct input seeds[] = {
    SEED("\x16\3\1\0\x41" HELLO_START HELLO_REST),
    SEED("\x16\3\1\0\6" HELLO_START "\x16\3\1\0\x3b" HELLO_REST),
    SEED("GET / HTTP/1.1\r\nHost: A.example.:80\r\n\r\n"),
};

FUZZ_TARGET(hello)
