#include "server/address.h"
#include "support.h"

static struct error err;

TEST(address, tells_loopback_from_the_rest_and_what_clients_should_dial)
{
    const struct {
        const char *text, *for_clients;
        bool loopback;
    } cases[] = {
        {"127.0.0.1:4780", "127.0.0.1:4780", true},   {"localhost:1", "127.0.0.1:1", true},
        {"127.9.9.9:65535", "127.9.9.9:65535", true}, {"[::1]:80", "[::1]:80", true},
        {"0.0.0.0:80", "127.0.0.1:80", false},        {"[::]:80", "[::1]:80", false},
        {"192.0.2.127:80", "192.0.2.127:80", false},  {"[2001:db8::1]:80", "[2001:db8::1]:80", false},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct address address;
        require_ok(address_parse(cases[i].text, &address, &err), err);
        cleanup_free char *text = address_for_clients(&address);
        require_text(text, cases[i].for_clients);
        require_int(address_is_loopback(&address), cases[i].loopback);
    }
}

TEST(address, needs_an_ip_address_and_a_port)
{
    const char *const texts[] = {"",
                                 ":",
                                 ":80",
                                 "80",
                                 "127.0.0.1",
                                 "127.0.0.1:",
                                 "127.0.0.1:65536",
                                 "127.0.0.1:-1",
                                 "127.0.0.1:80x",
                                 "127.1:80",
                                 "example.invalid:80",
                                 "::1:80",
                                 "[::1]",
                                 "[:80",
                                 "[]:80",
                                 "[127.0.0.1]:80"};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        require_int(address_parse(texts[i], &(struct address){0}, &err), -EINVAL);
}

TEST(address, listening_fills_in_the_port_which_is_then_taken)
{
    struct address address;
    require_ok(address_parse("127.0.0.1:0", &address, &err), err);
    cleanup_close int fd = address_listen(&address, &err);
    require_ok(fd, err);
    require(address.v4.sin_port != 0);
    cleanup_free char *message =
        xasprintf("cannot listen on port %u: Address already in use", ntohs(address.v4.sin_port));
    require_error(address_listen(&address, &err), err, EADDRINUSE, message);
}
