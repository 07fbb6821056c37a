/* Where a webhook may lead. Nothing here makes a connection or a lookup. */
#include "engine/event/post.h"
#include "support.h"

static struct error err;

static int check(const char *network, const char *name, const char *text, uint16_t port)
{
    cleanup_json json_t *source = json_loads(network, 0, NULL);
    CLEANUP(settings_free) struct settings *settings = NULL;
    require_ok(settings_parse(source, &settings, &err), err);
    uint32_t address;
    if (ipv4_parse(text, &address) < 0)
        return post_check_url(settings, text, &err);
    return post_check_address(settings, name, address, port, &err);
}

TEST(post, closed_addresses_stay_closed_behind_any_name)
{
    static const char *const closed[] = {"0.0.0.0",     "0.1.2.3",         "10.1.2.3",      "100.64.0.1", "127.0.0.1",
                                         "192.168.1.1", "169.254.169.254", "168.63.129.16", "224.0.0.1"};
    for (size_t i = 0; i < ARRAY_SIZE(closed); i++) {
        cleanup_free char *url = xasprintf("http://%s/", closed[i]);
        require_int(check("{}", "hooks.example.com", closed[i], 443), -EPERM);
        require(check("{}", NULL, url, 0) < 0);
    }
    require_int(check("{}", NULL, "http://0xa9fea9fe/", 0), -EPERM);
    require_int(check("{}", NULL, "http://[fd00::1]/", 0), -EINVAL);
    require_int(check("{}", "hooks.example.com", "203.0.113.9", 443), 0);
}

TEST(post, the_operator_opens_and_denies)
{
    const char *network = "{\"open\": [\"10.0.0.0/8:443\", \"*.corp.example\"],"
                          " \"deny\": [\"10.9.0.0/16\", \"bad.corp.example\", \"*:25\"]}";
    require_int(check(network, NULL, "https://10.1.2.3/", 0), 0);
    require_int(check(network, NULL, "http://10.1.2.3/", 0), -EPERM);
    require_int(check(network, "hooks.corp.example", "192.168.1.1", 80), 0);
    require_int(check(network, "hooks.corp.example", "10.9.0.1", 443), -EPERM);
    require_int(check(network, NULL, "https://BAD.corp.example./", 0), -EPERM);
    require_int(check(network, NULL, "http://mail.example.com:25/", 0), -EPERM);
}
