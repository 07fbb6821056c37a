/* The readers of the host's certificates and package settings. */
#include "common/authority.h"
#include "common/file.h"
#include "engine/provision/apt_config.h"
#include "engine/provision/certificates.h"
#include "engine/provision/ini.h"
#include "engine/provision/registry.h"
#include "support.h"

static struct error err;

/* With ' for ". Valid until the next call. */
static const char *shown(const json_t *value)
{
    static struct buf text;
    buf_clear(&text);
    json_write(&text, value);
    for (char *c = buf_string(&text); (c = strchr(c, '"'));)
        *c = '\'';
    return buf_string(&text);
}

static void put(const char *name, const char *text)
{
    cleanup_free char *path = xstrdup(scratch_path(name)),
                      *parent = xstrndup(path, (size_t)(strrchr(path, '/') - path));
    require_ok(dir_make(parent, 0755, (uid_t)-1, (gid_t)-1, &err), err);
    require_ok(file_write(AT_FDCWD, path, 0644, text, &err), err);
}

TEST(apt_config, statements_scopes_and_comments)
{
    const char *const cases[][2] = {
        {"A::B \"one\";", "one"},
        {"a::b one; A::B \"two\";", "two"},
        {"A\n{\n C { \"x\"; \"y\"; };\n B \"one\";\n};", "one"},
        {"A { C \"}\"; }; B \"one\";", NULL},
        {"// A::B \"one\";\n# A::B \"two\";\n/* A::B\n \"three\"; */", NULL},
        {"A::B /* why */ \"http://one\"; // so", "http://one"},
        {"}; A::B \"one\"; /* endless", "one"},
        {"A::B::C \"one\"; X::A::B \"two\"; A::B", NULL},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cleanup_json json_t *settings = json_pack("{s:n}", "a::b");
        apt_config_parse(settings, cases[i][0]);
        require_text(json_get_string(settings, "a::b"), cases[i][1]);
        require_int(json_object_size(settings), 1);
    }
    require(apt_config_is_off("False") && apt_config_is_off("0"));
    require(!apt_config_is_off("true") && !apt_config_is_off("") && !apt_config_is_off(NULL));
}

TEST(apt_config, later_files_win_and_leftovers_do_not_count)
{
    cleanup_free char *first = xasprintf("Dir::Etc \"%s\"; A 0; B 0; C 0;", scratch_path("apt"));
    put("first", first);
    put("apt/apt.conf.d/10one", "B 1; C 1;");
    put("apt/apt.conf.d/20two.conf", "B 2;");
    put("apt/apt.conf.d/30three.dpkg-old", "B 3;");
    put("apt/apt.conf", "C 4;");
    setenv("APT_CONFIG", scratch_path("first"), true);
    cleanup_json json_t *settings = json_pack("{s:n, s:n, s:n}", "a", "b", "c");
    apt_config_read(settings);
    require_text(shown(settings), "{'a':'0','b':'2','c':'4'}");
}

TEST(ini, each_clients_dialect)
{
    const char *const cases[][3] = {
        {"[global]\r\nindex_url = a\r\nextra-index-url:\n  b\n  c\n[other]\nindex-url = d", "global.*",
         "{'global.index-url':['a'],'global.extra-index-url':['b','c']}"},
        {"; c\nregistry=a ; c\n@my_scope:registry = \"b\"\n//host/:_authToken=secret\n  more", "*registry",
         "{'registry':['a'],'@my_scope:registry':['b']}"},
        {"list = [\"a\",'b'] # c\n[[index]]\n  url = \"d\"\n  default = true\n[[index]]\nurl = \"e\"", "*",
         "{'list':['a','b'],'index.0.url':['d'],'index.0.default':['true'],'index.1.url':['e']}"},
        {"scopes:\n  a:\n    server: \"b\"\nserver: \"c\"\n", "server", "{'server':['c']}"},
        {"registry \"a\"\nregistry \"b\"\nempty=\n", "*", "{'registry':['b'],'empty':[]}"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cleanup_json json_t *settings = json_object();
        ini_parse(settings, cases[i][0], cases[i][1]);
        require_text(shown(settings), cases[i][2]);
    }
}

TEST(host_settings, noise_harms_no_reader)
{
    static const char *const pieces[] = {"{", "}",  ";", "\"", "[", "]",    "=",   ":",       "#",  "/", "*",
                                         " ", "\n", "a", "@",  "?", "\xff", "a.b", "http://", "::", "-"};
    random_seed(1);
    for (int round = 0; round < 5000; round++) {
        cleanup_buf struct buf text = {0};
        for (size_t count = random_below(60); count > 0; count--)
            buf_puts(&text, pieces[random_below(ARRAY_SIZE(pieces))]);
        cleanup_free char *exact = xstrdup(buf_string(&text)), *url = xasprintf("http://%s", exact);
        cleanup_json json_t *settings = json_pack("{s:n}", "a");
        apt_config_parse(settings, exact);
        ini_parse(settings, exact, "*");
        struct registry registry;
        require(registry_parse(url, &registry, NULL) < 0 || !strpbrk(registry.url, "@?#\" \n"));
    }
}

TEST(registry, credentials_are_taken_out)
{
    const char *const cases[][2] = {
        {"https://user:p@ss@mirror.test:8443/simple/", "https://mirror.test:8443/simple/"},
        {"https://${TOKEN}@mirror.test", "https://mirror.test"},
        {"http://10.1.2.3/npm?token=x", "http://10.1.2.3/npm"},
    };
    struct registry registry;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        require_ok(registry_parse(cases[i][0], &registry, &err), err);
        require_text(registry.url, cases[i][1]);
        require(registry.had_credentials);
    }
    require_ok(registry_parse("https://mirror.test/artifactory/api/remoterepositories/x86_64", &registry, &err), err);
    require(!registry.had_credentials);
}

TEST(registry, what_is_doubtful_or_useless_is_refused)
{
    const char *const urls[] = {
        "https://us.er:123/45@mirror.test/",
        "https://us.er?x@mirror.test/",
        "https://mirror.test/aB3dE6gH9jK2mN5p/simple",
        "https://mirror.test/${TOKEN}/",
        "https://mirror.test/a\"b",
        "file:///srv/mirror",
        "http://localhost:3141/",
        "http://127.0.0.1/",
        "http://[::1]/",
        "http://mirror.test:0/",
        "",
    };
    for (size_t i = 0; i < ARRAY_SIZE(urls); i++)
        require_int(registry_parse(urls[i], &(struct registry){0}, &err), -EINVAL);
}

TEST(registry, destinations_have_the_usual_ports_or_their_own)
{
    cleanup_json json_t *destinations = json_array();
    const char *const urls[] = {"https://A.test/x", "http://a.test/y", "http://10.1.2.3:8081", "no URL", NULL};
    for (size_t i = 0; i < ARRAY_SIZE(urls); i++)
        require_int(registry_share("a test", urls[i], destinations, &(struct registry){0}), i < 3);
    require_text(shown(destinations), "['a.test:80','a.test:443','10.1.2.3:8081']");
}

/* With its key, as a careless bundle would have it. */
static char *make_authority(const char *name)
{
    char *pem = NULL;
    require_ok(authority_load_or_make(scratch_path(name), name, &pem, &err), err);
    return pem;
}

static void require_local(const char *first, const char *second)
{
    cleanup_json json_t *set = json_object();
    cleanup_free char *root = xstrdup(scratch_path("root"));
    certificates_add_local(set, root);
    cleanup_buf struct buf pem = {0};
    certificates_write(set, &pem);
    cleanup_free char *one = authority_public_part(first), *two = authority_public_part(second);
    cleanup_free char *expected = xasprintf("%s%s", one, two);
    require_text(buf_string(&pem), expected);
}

TEST(certificates, only_sound_ones_beyond_the_stock_are_shared)
{
    cleanup_free char *stock = make_authority("stock"), *added = make_authority("added");
    cleanup_free char *chosen = make_authority("chosen"), *bundle = xasprintf("%s\n%s", stock, added);
    cleanup_free char *own = xasprintf("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
                                       "-----BEGIN CERTIFICATE-----\ncut short\n%s\n%s",
                                       chosen, bundle);
    put("own", own);
    setenv("SSL_CERT_FILE", scratch_path("own"), true);
    put("root/etc/ssl/certs/ca-certificates.crt", bundle);

    put("root/etc/pki/ca-trust/source/anchors/added.pem", added); /* As on Fedora. */
    require_local(added, chosen);

    require_ok(tree_remove(scratch_path("root/etc/pki"), &err), err);
    put("root/usr/share/ca-certificates/mozilla/stock.crt", stock); /* As on Debian. */
    require_local(added, chosen);
}
