#include "e2b-compat/destination.h"
#include "support.h"

static const struct e2b e2b = {.domain = "example.com:8443"};
static const struct e2b_client outsider = {.address = "192.0.2.1"}, sandbox = {0};

static enum e2b_target target_of(const struct e2b_client *client, const char *host, const char *path, bool routed)
{
    struct http_header headers[] = {{"Host", host}, {ID_HEADER, "abc"}, {PORT_HEADER, "80"}};
    return e2b_target_of(&e2b, client,
                         &(struct http_head){.path = path, .headers = headers, .header_count = routed ? 3 : 1});
}

TEST(destination, a_name_counts_only_right_below_the_domain)
{
    static const char *const others[] = {
        "",
        "80-",
        "80-a.",
        "80-a.example",
        "80-a.example.com.evil",
        "80-a.b.example.com",
        "80-a.example.community",
        "80.example.com",
        "-a.example.com",
        "api.example.com",
    };
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        require_int(target_of(&outsider, others[i], "/", false), E2B_CONTROL_PLANE);
    require_int(target_of(&outsider, "80-a.EXAMPLE.com.:1", "/", false), E2B_PORT);
    require_int(target_of(&outsider, "49983-a.example.com", "/", true), E2B_ENVD);
}

/* The door refuses a sandbox whatever is left to the control plane. */
TEST(destination, from_a_sandbox_only_the_name_counts)
{
    require_int(target_of(&outsider, "example.com", "/", true), E2B_PORT);
    require_int(target_of(&outsider, "example.com", "/files", false), E2B_ENVD);
    require_int(target_of(&sandbox, "example.com", "/", true), E2B_CONTROL_PLANE);
    require_int(target_of(&sandbox, "example.com", "/files", false), E2B_CONTROL_PLANE);
    require_int(target_of(&sandbox, "80-a.example.com", "/files", false), E2B_PORT);
}
