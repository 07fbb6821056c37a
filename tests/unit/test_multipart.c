#include "envd/files/multipart.h"
#include "support.h"

#define TYPE "multipart/form-data; boundary=XyZ"
#define PART(parameters) "--XyZ\r\nContent-Disposition: form-data; " parameters "\r\n\r\n"
#define LAST "--XyZ--\r\n"

static int describe_events(struct multipart *multipart, struct buf *text)
{
    for (;;) {
        int event = multipart_next(multipart, NULL);
        if (event == MULTIPART_PART)
            buf_printf(text, "[%s|%s|", multipart->name ? multipart->name : "-",
                       multipart->filename ? multipart->filename : "-");
        else if (event == MULTIPART_DATA)
            buf_append(text, multipart->data, multipart->size);
        else if (event == MULTIPART_PART_END)
            buf_puts(text, "]");
        else
            return event;
    }
}

/* Feeds `first` bytes, and then `step` at a time. A "." marks the end of the form, and a "!" an error. */
static void check_cut(const char *form, size_t first, size_t step, const char *expected)
{
    struct multipart multipart;
    cleanup_buf struct buf text = {0};
    require_int(multipart_init(&multipart, TYPE, NULL), 0);
    int event = MULTIPART_MORE;
    for (size_t left = strlen(form), size = first; event >= 0 && left > 0; size = MIN(step, left)) {
        buf_append(&multipart.in, form, size);
        form += size;
        left -= size;
        event = describe_events(&multipart, &text);
    }
    buf_puts(&text, event < 0 ? "!" : event == MULTIPART_END ? "." : "");
    multipart_done(&multipart);
    require_text(buf_string(&text), expected);
}

static void check(const char *form, const char *expected)
{
    check_cut(form, 0, 1, expected);
    for (size_t cut = 0; cut <= strlen(form); cut++)
        check_cut(form, cut, SIZE_MAX, expected);
}

TEST(multipart, parts_come_out_between_preamble_and_epilogue)
{
    check("preamble\r\n" PART("name=\"file\"; filename=\"a/b.txt\"") "one\r\n" PART("name=other") "\r\n" LAST
                                                                                                  "epilogue",
          "[file|a/b.txt|one][other|-|].");
    check(LAST, ".");
}

TEST(multipart, content_may_resemble_the_boundary)
{
    check(PART("name=f") "\r\n--Xy\r\r\n-\n--XyZ x--XyZ\r\n\r\n" LAST, "[f|-|\r\n--Xy\r\r\n-\n--XyZ x--XyZ\r\n].");
}

TEST(multipart, the_disposition_is_found_among_other_headers_or_none)
{
    check("--XyZ \r\nContent-Type: a; name=no\r\ncontent-disposition: form-data; FILENAME=b; name=a\r\n\r\n1\r\n"
          "--XyZ\r\n\r\n2\r\n" LAST,
          "[a|b|1][-|-|2].");
}

TEST(multipart, file_names_are_unescaped_as_form_encoders_escape_them)
{
    check(PART("filename=\"a%22b%0A%20; name=x\"; name=f") "\r\n" LAST, "[f|a\"b\n%20; name=x|].");
    check(PART("filename=\"a\\\"b\\\\c\\d\"") "\r\n" LAST, "[-|a\"b\\c\\d|].");
    check(PART("filename=\"a\\\"") "\r\n" LAST, "[-|a\\|].");
    check(PART("filename=\"open") "\r\n" LAST, "[-|open|].");
}

TEST(multipart, a_form_that_is_cut_short_does_not_end)
{
    check(PART("name=f") "data\r\n--Xy", "[f|-|data");
}

TEST(multipart, endless_part_headers_are_refused)
{
    cleanup_free char *form = xasprintf("--XyZ\r\nA:%*s\r\n\r\n", (int)KIB(32), "");
    check_cut(form, 0, 1000, "!");
    check_cut(form, 0, SIZE_MAX, "!");
}

TEST(multipart, the_boundary_must_be_there_and_short)
{
    struct multipart multipart;
    struct error err;
    cleanup_free char *overlong = xasprintf("multipart/form-data; boundary=%0201d", 0);
    for (const char *const *type =
             (const char *const[]){"multipart/form-data", "a; boundary=", "a; xboundary=b", overlong, NULL};
         *type; type++)
        require_error(multipart_init(&multipart, *type, &err), err, EINVAL,
                      "multipart/form-data needs a boundary of 1 to 200 characters");
    require_ok(multipart_init(&multipart, "multipart/form-data; charset=x; Boundary=\"a; b\"", &err), err);
    require_text(multipart.delimiter, "\r\n--a; b");
    multipart_done(&multipart);
}
