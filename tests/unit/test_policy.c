#include "egress/addresses.h"
#include "egress/verdict.h"
#include "support.h"

static struct settings *settings;
static struct policy *policy;
static struct error err;

/* JSON with single quotes. */
static json_t *load(const char *text)
{
    cleanup_free char *copy = xstrdup(text);
    for (char *c = copy; (c = strchr(c, '\''));)
        *c = '"';
    json_t *value = json_loads(copy, 0, NULL);
    require(value);
    return value;
}

static int use(const char *operators, const char *sandboxs)
{
    cleanup_json json_t *first = load(operators), *second = load(sandboxs);
    settings_free(TAKE(settings));
    policy_free(TAKE(policy));
    int r = settings_parse(first, &settings, &err);
    return r < 0 ? r : policy_parse(second, &policy, &err);
}

static bool allows(const char *name, enum proof proof, const char *address, uint16_t port)
{
    struct destination destination = {.name = name, .proof = proof, .port = port};
    require_int(ipv4_parse(address, &destination.address), 0);
    return verdict_allows(settings, policy, &destination, &err);
}

static bool reaches(const char *address, uint16_t port)
{
    return allows(NULL, PROOF_NONE, address, port);
}

static bool resolves(const char *name)
{
    return verdict_allows_lookup(settings, policy, name, &err);
}

TEST(target, is_normalised)
{
    struct target target;
    require_ok(target_parse(" *.Example.COM.:8000-8999 ", &target, &err), err);
    require(target_has_name(&target, "a.b.example.com") && !target_has_name(&target, "example.com"));
    require(!target_has_name(&target, "badexample.com") && target_has_port(&target, 8999) &&
            !target_has_port(&target, 9000));
    target_done(&target);
    const char *const same[] = {"198.51.100.77/24", "::ffff:198.51.100.0/120"};
    for (size_t i = 0; i < ARRAY_SIZE(same); i++) {
        require_ok(target_parse(same[i], &target, &err), err);
        require(target_has_address(&target, IPV4(198, 51, 100, 1)) &&
                !target_has_address(&target, IPV4(198, 51, 101, 1)));
    }
    require_ok(target_parse("::/0", &target, &err), err);
    require(!target_has_address(&target, IPV4(198, 51, 100, 1)) && !target_has_address(&target, 0));
}

TEST(target, what_is_none_is_refused_by_its_text)
{
    const char *const cases[] = {
        "",         "word",         "1.2.3",   "1.2.3.256", "01.2.3.4",    "1.2.3.4/33",
        "1.2.3.4/", "1.2.3.4/-1",   "a..com",  "-a.com",    "a-.com",      "a.*.com",
        "*a.com",   "*.",           "a.com:",  "a.com:0",   "a.com:65536", "a.com:9-8",
        "a.com:+1", "http://a.com", "a.com/x", "é.com",     "::1/129",
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct target target;
        require_int(target_parse(cases[i], &target, &err), -EINVAL);
        require(startswith(err.message + 1, cases[i]));
    }
}

TEST(policy, no_caller_reaches_a_closed_address)
{
    const char *const closed[] = {
        "0.0.0.1",         "10.0.0.1",     "100.64.0.1", "100.100.100.200", "127.0.0.1",   "168.63.129.16",
        "169.254.169.254", "169.254.0.22", "172.16.0.0", "172.31.255.255",  "192.0.0.192", "192.168.1.1",
        "198.19.0.1",      "224.0.0.1",    "240.0.0.2",  "255.255.255.255",
    };
    const char *const beside[] = {"9.255.255.255", "11.0.0.0",    "100.128.0.0",
                                  "172.32.0.0",    "169.255.0.0", "223.255.255.255"};
    require_ok(use("{}", "{'allow': ['0.0.0.0/0', '169.254.169.254', '*'], 'default': 'allow'}"), err);
    for (size_t i = 0; i < ARRAY_SIZE(closed); i++)
        require(!reaches(closed[i], 80) && !allows("example.com", PROOF_VOUCHED, closed[i], PORT_ANY));
    for (size_t i = 0; i < ARRAY_SIZE(beside); i++)
        require(reaches(beside[i], 80));
    require(!verdict_allows(
        settings, policy, &(struct destination){.address = IPV4(198, 51, 100, 1), .on_host = true, .port = 80}, &err));
}

TEST(policy, opening_lifts_only_the_closure)
{
    const char *operators = "{'open': ['10.1.0.0/16:443', 'mirror.example'], 'deny': ['10.1.9.9']}";
    require_ok(use(operators, "{}"), err);
    require(reaches("10.1.2.3", 443) && !reaches("10.1.2.3", 80) && !reaches("10.1.9.9", 443));
    require(allows("mirror.example", PROOF_VOUCHED, "10.2.0.1", 80) &&
            !allows("mirror.example", PROOF_BOUND, "10.2.0.1", 80));
    require_ok(use(operators, "{'offline': true}"), err);
    require(!reaches("10.1.2.3", 443));
}

TEST(policy, either_list_can_come_first)
{
    require_ok(use("{}", "{'allow': ['198.51.100.1', 'a.example'], 'deny': ['198.51.100.0/24', '*.example']}"), err);
    require(reaches("198.51.100.1", 80) && !reaches("198.51.100.2", 80) && reaches("203.0.113.1", 80));
    require(resolves("a.example") && !resolves("b.example"));
    require_ok(use("{}", "{'deny_first': true, 'default': 'deny', 'allow': ['198.51.100.0/24', '*.example'], 'deny': "
                         "['198.51.100.1', 'a.example']}"),
               err);
    require(!reaches("198.51.100.1", 80) && reaches("198.51.100.2", 80) && !reaches("203.0.113.1", 80));
    require(!resolves("a.example") && resolves("b.example") && !allows("b.example", PROOF_BOUND, "198.51.100.1", 443));
}

TEST(policy, a_name_denies_unproved_and_allows_only_proved)
{
    require_ok(use("{'deny': ['bad.example']}", "{'allow': ['*.example:443'], 'deny': ['0.0.0.0/0']}"), err);
    require(allows("a.example", PROOF_BOUND, "198.51.100.1", 443) &&
            !allows("a.example", PROOF_NONE, "198.51.100.1", 443));
    require(!allows("a.example", PROOF_BOUND, "198.51.100.1", 80) &&
            !allows("bad.example", PROOF_BOUND, "198.51.100.1", 443));
    require_ok(use("{'deny': ['bad.example', '0.0.0.0/0:25']}", "{}"), err);
    require(!allows("bad.example", PROOF_NONE, "198.51.100.1", 443) && verdict_heeds_names(settings, policy));
    require(resolves("mail.example") && !reaches("198.51.100.1", 25));
}

TEST(policy, profiles_add_up_under_the_sandboxs_own_lists)
{
    const char *operators = "{'registries': ['r.example:443'], 'profile': 'ci', 'profiles': {"
                            "'ci': {'include': ['packages'], 'allow': ['*.git.example'], 'deny': ['x.git.example']},"
                            "'docs': {'allow': ['d.example']}}}";
    require_ok(use(operators, "{}"), err);
    require(resolves("r.example") && resolves("a.git.example") && !resolves("x.git.example") && !resolves("d.example"));
    require_text(err.message, "the profile 'ci' does not allow it");
    require_ok(use(operators, "{'profiles': ['packages', 'docs'], 'deny': ['r.example']}"), err);
    require(resolves("d.example") && !resolves("r.example") && !resolves("a.git.example"));
    require_ok(use(operators, "{'default': 'deny', 'additions': ['docs', 'gone']}"), err);
    require(resolves("d.example") && !resolves("r.example"));
    require_ok(use(operators, "{'default': 'allow', 'additions': ['ci']}"), err);
    require(resolves("x.git.example"));
    require_ok(use(operators, "{'profiles': ['gone']}"), err);
    require(!resolves("r.example") && !reaches("198.51.100.1", 80));
    require_error(use("{'profiles': {'a': {'include': ['b']}, 'b': {'include': ['a']}}}", "{}"), err, EINVAL,
                  "network.profiles.a: its includes go round in a circle, or deeper than 8");
}

static void require_headers(const char *host, const char *method, const char *path, const char *expected)
{
    cleanup_json json_t *headers = json_object(), *swaps = json_object(), *wanted = load(expected);
    rules_apply(&policy->rules, &(struct rule_request){host, method, path, 443, false}, headers, swaps);
    require(json_equal(headers, wanted));
}

TEST(rules, the_most_specific_host_applies_and_its_earliest_header)
{
    require_ok(use("{}",
                   "{'rules': [{'host': '*.example', 'headers': {'w': 'short'}}, {'host': '*.b.example', 'headers': "
                   "{'w': 'long'}},"
                   "{'host': 'a.b.example', 'path_prefix': '/v1', 'methods': ['GET'], 'headers': {'K': 'narrow'}},"
                   "{'host': 'a.b.example', 'headers': {'k': '${e2b.secrets.s}'}}, {'host': 'c.example:8443', "
                   "'headers': {'p': '1'}}]}"),
               err);
    require_headers("c.example", "GET", "/", "{'w': 'short'}");
    require_headers("x.b.example", "GET", "/", "{'w': 'long'}");
    require_headers("a.b.example", "GET", "/v1/x", "{'K': 'narrow'}");
    require_headers("a.b.example", "POST", "/v1/x", "{'k': '${e2b.secrets.s}'}");
    const char *const outside[] = {"/v10",       "/v1/../admin", "/v1/..;/admin", "/v1//x",
                                   "/v1/%2e%2e", "/v1/.",        "/v1\\x",        "*"};
    for (size_t i = 0; i < ARRAY_SIZE(outside); i++)
        require_headers("a.b.example", "GET", outside[i], "{'k': '${e2b.secrets.s}'}");
    struct rule_request request = {.host = "a.b.example", .port = 443, .to_sandbox = true};
    require(rules_grant(&policy->rules, &request, "${e2b.secrets.s}"));
    request.host = "x.b.example";
    require(!rules_grant(&policy->rules, &request, "${e2b.secrets.s}") &&
            !rules_grant(&policy->rules, &request, "long"));
}

static bool intercepts(const char *name, enum proof proof, uint32_t address)
{
    return verdict_intercepts(settings, policy, &(struct destination){name, proof, address, false, 443});
}

TEST(rules, interception_can_cover_all_but_what_is_exempt)
{
    require_ok(use("{}", "{'intercept': true, 'exempt': ['pinned.example', '203.0.113.0/24']}"), err);
    uint32_t address = IPV4(198, 51, 100, 1);
    require(intercepts("a.example", PROOF_NONE, address));
    require(!intercepts("pinned.example", PROOF_BOUND, address) && intercepts("pinned.example", PROOF_NONE, address));
    require(!intercepts("a.example", PROOF_BOUND, IPV4(203, 0, 113, 1)));
}
