#include "common/encoding.h"
#include "support.h"

#define REPLACED "\xef\xbf\xbd"

TEST(encoding, base64_gives_the_known_answers)
{
    const char *const answers[] = {"", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==", "Zm9vYmE=", "Zm9vYmFy"};
    for (size_t size = 0; size < ARRAY_SIZE(answers); size++) {
        cleanup_buf struct buf text = {0};
        base64_encode(&text, "foobar", size);
        require_text(buf_string(&text), answers[size]);
    }
}

TEST(encoding, base64_round_trips_any_bytes)
{
    for (size_t size = 0; size < 1000; size++) {
        cleanup_buf struct buf bytes = {0}, text = {0}, decoded = {0};
        pattern_append(&bytes, size, size);
        base64_encode(&text, buf_data(&bytes), size);
        require_int(base64_decode(&decoded, buf_data(&text), text.size), 0);
        require_int(decoded.size, size);
        require(pattern_follows(buf_data(&decoded), size, size));
    }
}

TEST(encoding, base64_takes_both_alphabets_padded_or_not)
{
    for (const char *const *text = (const char *const[]){"+/8=", "+/8", "-_8=", "-_8", NULL}; *text; text++) {
        cleanup_buf struct buf decoded = {0};
        require_int(base64_decode(&decoded, *text, strlen(*text)), 0);
        require_text(buf_string(&decoded), "\xfb\xff");
    }
}

TEST(encoding, bad_base64_adds_nothing)
{
    const char *const texts[] = {"Z", "Zm9vY", "Zg===", "Zg==Zg==", "Zm 9", "Zm9\n", "Zm9\xff"};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        cleanup_buf struct buf decoded = {0};
        require_int(base64_decode(&decoded, texts[i], strlen(texts[i])), -EINVAL);
        require_int(decoded.size, 0);
    }
}

TEST(encoding, hex_is_lowercase_and_of_an_exact_length)
{
    char text[41], other[41];
    require_text(hex_encode(text, "\x00\x9f\xff", 3), "009fff");
    require(hex_valid(hex_random(text, sizeof(text)), 40));
    require(!streq(text, hex_random(other, sizeof(other))));
    require(!hex_valid("00FF", 4) && !hex_valid("00f", 4) && !hex_valid("00ffg", 4) && !hex_valid(NULL, 0));
}

TEST(encoding, url_encoding_spares_only_unreserved_characters)
{
    cleanup_buf struct buf text = {0};
    url_encode(&text, "aZ9-._~ /+%\xc3\xa9");
    require_text(buf_string(&text), "aZ9-._~%20%2F%2B%25%C3%A9");
}

TEST(encoding, url_decoding_refuses_broken_escapes_and_nul)
{
    const struct {
        const char *text, *as_path, *as_form;
    } cases[] = {
        {"", "", ""},        {"a+b%2Bc", "a+b+c", "a b+c"}, {"%2f%2F%2520", "//%20", "//%20"},
        {"%", NULL, NULL},   {"a%2", NULL, NULL},           {"%g0", NULL, NULL},
        {"%-1", NULL, NULL}, {"a%00b", NULL, NULL},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cleanup_free char *path = url_decode(cases[i].text, strlen(cases[i].text), false);
        cleanup_free char *form = url_decode(cases[i].text, strlen(cases[i].text), true);
        require_text(path, cases[i].as_path);
        require_text(form, cases[i].as_form);
    }
    require(!url_decode("%41", 2, false));
}

TEST(encoding, a_query_is_split_before_it_is_decoded)
{
    cleanup_strv char **query = NULL;
    require_int(query_parse("a=1%262&&flag&b+c=x=y&a=second&", &query), 0);
    require_int(strv_length(query), 8);
    require_text(query_get(query, "a"), "1&2");
    require_text(query_get(query, "flag"), "");
    require_text(query_get(query, "b c"), "x=y");
    require_text(query_get(query, "second"), NULL);
    require_text(query_get(NULL, "a"), NULL);
}

TEST(encoding, a_query_has_at_most_256_sound_pairs)
{
    cleanup_buf struct buf text = {0};
    cleanup_strv char **query = NULL;
    require_int(query_parse("a=1&b=%zz", &query), -EINVAL);
    for (int i = 0; i < 256; i++)
        buf_puts(&text, "a=1&");
    require_int(query_parse(buf_string(&text), &query), 0);
    buf_puts(&text, "a=1");
    require_int(query_parse(buf_string(&text), &query), -EINVAL);
}

TEST(encoding, utf8_repair_replaces_each_bad_byte)
{
    const char *const cases[][2] = {
        {"a\xc3\xa9\xe2\x82\xac\xf4\x8f\xbf\xbf", "a\xc3\xa9\xe2\x82\xac\xf4\x8f\xbf\xbf"},
        {"\x80z\xff", REPLACED "z" REPLACED},
        {"\xc0\xaf", REPLACED REPLACED},
        {"\xed\xa0\x80", REPLACED REPLACED REPLACED},
        {"\xf4\x90\x80\x80", REPLACED REPLACED REPLACED REPLACED},
        {"z\xe2\x82", "z" REPLACED REPLACED},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cleanup_buf struct buf text = {0};
        utf8_repair(&text, cases[i][0], strlen(cases[i][0]));
        require_text(buf_string(&text), cases[i][1]);
    }
}
