/* The reader of uploads. The first line is the Content-Type, and the rest the body. It finds the same parts however the
 * bytes are split; and the whole input, sent as a file, comes out as it went in. */
#include "envd/files/multipart.h"
#include "fuzz.h"

#define BOUNDARY "--b-"

/* Returns the last event. */
static int transcribe(const char *type, struct input body, bool split, struct buf *transcript)
{
    struct multipart multipart;
    int event = multipart_init(&multipart, type, NULL);
    if (event < 0)
        return event;
    do {
        event = multipart_next(&multipart, NULL);
        if (event == MULTIPART_PART)
            buf_printf(transcript, "<%s|%s>", multipart.name ?: "", multipart.filename ?: "");
        else if (event == MULTIPART_DATA)
            buf_append(transcript, multipart.data, multipart.size);
        else if (event == MULTIPART_PART_END)
            buf_puts(transcript, "</>");
    } while (event == MULTIPART_MORE ? input_feed(&body, split, &multipart.in) : event >= 0 && event != MULTIPART_END);
    multipart_done(&multipart);
    return event;
}

static void send_as_file(struct input content)
{
    if (memmem(content.data, content.size, "\r\n--" BOUNDARY, strlen("\r\n--" BOUNDARY)))
        return;
    cleanup_buf struct buf body = {0}, expected = {0}, found = {0};
    buf_puts(&body, "--" BOUNDARY "\r\nContent-Disposition: form-data; name=file; filename=\"a\"\r\n\r\n");
    buf_append(&body, content.data, content.size);
    buf_puts(&body, "\r\n--" BOUNDARY "--\r\n");
    buf_puts(&expected, "<file|a>");
    buf_append(&expected, content.data, content.size);
    buf_puts(&expected, "</>");
    check(transcribe("; boundary=" BOUNDARY, (struct input){buf_data(&body), body.size}, true, &found) ==
          MULTIPART_END);
    check(bufs_equal(&found, &expected));
}

static bool run(struct input input)
{
    send_as_file(input);
    cleanup_free char *type = input_line(&input);
    cleanup_buf struct buf whole = {0}, split = {0};
    int last = transcribe(type, input, false, &whole);
    check(transcribe(type, input, true, &split) == last && bufs_equal(&whole, &split));
    return last == MULTIPART_END;
}

static const struct input seeds[] = {
    SEED("multipart/form-data; boundary=b\n--b\r\nContent-Disposition: form-data; name=\"file\"; "
         "filename=\"a%22\\\"\\\\\"\r\n\r\nx\r\n--\r\n--b\r\n\r\n\r\n--b--\r\n"),
    SEED("multipart/form-data; charset=x; boundary=\"a b\"\nbefore\r\n--a b--after"),
};

FUZZ_TARGET(multipart)
