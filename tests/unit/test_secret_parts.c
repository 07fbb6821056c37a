#include "common/file.h"
#include "engine/secret/scope.h"
#include "engine/secret/seal.h"
#include "engine/secret/source.h"
#include "support.h"

static struct error err;

TEST(secret_seal, a_value_opens_only_in_its_own_place)
{
    struct cipher_key key, other;
    require_int(seal_load_key(scratch_path("key"), false, &key, &err), -ENOENT);
    require_ok(seal_load_key(scratch_path("key"), true, &key, &err), err);
    require_ok(seal_load_key(scratch_path("other"), true, &other, &err), err);
    struct secret_record record = {.tenant = "ours", .id = "a", .version = 2};
    require_ok(seal_value(&key, &record, "hidden", &err), err);
    cleanup_free char *sealed = record.sealed, *value = seal_open(&key, &record);
    require_text(value, "hidden");

    require(!seal_fits(&other, &record) && !seal_fits(&(struct cipher_key){0}, &record));
    require(!seal_open(&key, &(struct secret_record){.tenant = "theirs", .id = "a", .version = 2, .sealed = sealed}));
    require(!seal_open(&key, &(struct secret_record){.tenant = "ours", .id = "b", .version = 2, .sealed = sealed}));
    require(!seal_open(&key, &(struct secret_record){.tenant = "ours", .id = "a", .version = 3, .sealed = sealed}));
    /* From the end, less the padding and the digit before it, which has spare bits. */
    for (size_t i = strlen(sealed) - 3; i-- > 0;) {
        char right = sealed[i];
        sealed[i] = right == 'A' ? 'B' : 'A';
        require(!seal_open(&key, &record));
        sealed[i] = '\0';
        require(!seal_open(&key, &record));
        sealed[i] = right;
    }
}

/* Made with Python's cryptography from the description in seal.h. Stored values must stay readable. */
TEST(secret_seal, version_1_is_read)
{
    struct cipher_key key;
    const char *digits = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";
    require_ok(file_write(AT_FDCWD, scratch_path("key"), 0600, digits, &err), err);
    require_ok(seal_load_key(scratch_path("key"), true, &key, &err), err);
    char sealed[] = "1:1baef7116d0e91ca:AAECAwQFBgcICQoLKEgjHCZp50QmliNChBmkKWAX6kYhFw==";
    cleanup_free char *value =
        seal_open(&key, &(struct secret_record){.tenant = "ours", .id = "a", .version = 2, .sealed = sealed});
    require_text(value, "hidden");
}

TEST(secret_source, has_one_spelling)
{
    struct source source;
    require_ok(source_parse("vault:kv/team/crm#api#key", &source, &err), err);
    require_int(source.kind, SOURCE_VAULT);
    require_text(source.place, "kv/team/crm");
    require_text(source.field, "api#key");
    require_ok(source_parse("aws:arn:aws:secretsmanager:eu-west-1:123456789012:secret:rds!db-x", &source, &err), err);
    require_ok(source_parse("file:/run/..data/.key", &source, &err), err);

    cleanup_free char *bad =
        xasprintf("/run/key env: env:A=B env:A#b file:key file:/ file:/a/ file:/a//b file:/a/../b "
                  "file:/a/. file:/a#b vault:kv/a vault:kv#a vault:kv/a# vault:/a#b vault:kv/../a#b "
                  "vault:kv/%%2e%%2e/a#b vault:kv/a?version=1#b vault:kv/a\\b#c vault:kv/a\nb#c aws: "
                  "aws:#a aws:a# FILE:/a env:%01030d",
                  0);
    for (char *rest = bad, *text; (text = strsep(&rest, " "));)
        if (source_parse(text, &source, NULL) != -EINVAL)
            fail_at(__FILE__, __LINE__, "accepted: %s", text);
}

static bool allows(const char *prefix, const char *text)
{
    struct source source;
    cleanup_json json_t *prefixes = json_pack("[s]", prefix);
    require_ok(source_parse(text, &source, &err), err);
    return source_confine(&source, text, prefixes);
}

TEST(secret_source, a_prefix_ends_at_a_name)
{
    require(allows("file:/run/app", "file:/run/app") && allows("file:/run/app", "file:/run/app/key"));
    require(!allows("file:/run/app", "file:/run/apple") && !allows("file:/run/app", "file:/run/app.key"));
    require(allows("env:APP_", "env:APP_KEY") && !allows("env:APP", "env:APP_KEY") && allows("env:", "env:ANY"));
    require(allows("vault:kv/a", "vault:kv/a#key") && !allows("vault:kv/a/", "vault:kv/a#key"));
    require(allows("vault:kv/a#key", "vault:kv/a#key") && !allows("vault:kv/a#key", "vault:kv/a#key2"));
    require(!allows("vault:kv/a#key", "vault:kv/a#key/2") && !allows("vault:kv/a#key", "vault:kv/a#key#2"));
    require(!allows("", "env:ANY") && !allows("aws:", "env:ANY"));
}

#define cleanup_targets __attribute__((cleanup(targets_done)))

/* NULL makes an empty list. */
static struct targets hosts(const char *text)
{
    struct targets targets = {0};
    cleanup_json json_t *texts = json_pack("[s*]", text);
    require_ok(targets_add(&targets, texts, &err), err);
    return targets;
}

static bool covers(const char *outer, const char *inner)
{
    cleanup_targets struct targets a = hosts(outer), b = hosts(inner);
    return scope_covers(&a, &b);
}

TEST(secret_scope, hosts_are_names_or_addresses_with_ports)
{
    cleanup_targets struct targets named = hosts("*.example.com:443"), range = hosts("198.51.100.0/24");
    require(scope_has_host(&named, "API.example.com.", 443) && !scope_has_host(&named, "api.example.com", 8443));
    require(!scope_has_host(&named, "example.com", 443) && !scope_has_host(&named, "badexample.com", 443));
    require(scope_has_host(&range, "198.51.100.7", 443) && !scope_has_host(&range, "example.com", 443));
}

TEST(secret_scope, widening_is_seen)
{
    require(covers(NULL, "*") && covers(NULL, NULL) && !covers("*", NULL));
    require(covers("*", "*.example.com") && covers("*", "*") && !covers("*.example.com", "*"));
    require(covers("*.example.com", "*.a.example.com") && !covers("*.a.example.com", "*.example.com"));
    require(covers("*.example.com", "a.example.com:443") && !covers("*.example.com", "example.com"));
    require(!covers("example.com", "*.example.com") && !covers("example.com:443", "example.com"));
    require(covers("example.com:1-9", "example.com:2-9") && !covers("example.com:1-9", "example.com:2-10"));
    require(covers("10.0.0.0/8", "10.1.0.0/16") && !covers("10.0.0.0/16", "10.0.0.0/8") && !covers("*", "10.0.0.1"));
}

static int spend_all(struct allowance *allowance, int64_t rate, int64_t now)
{
    int count = 0;
    for (; allowance_left(allowance, rate, now); count++)
        allowance_spend(allowance, rate, now);
    return count;
}

TEST(secret_scope, an_allowance_grows_back_evenly)
{
    struct allowance allowance = {0};
    require_int(spend_all(&allowance, 6, 0), 6);
    require_int(spend_all(&allowance, 6, SECONDS(10) - 1), 0);
    require_int(spend_all(&allowance, 6, SECONDS(10)), 1);
    require_int(spend_all(&allowance, 7, SECONDS(3600)), 7);
    require(allowance_left(&allowance, 0, SECONDS(3600)));
}
