#include "common/error.h"

#include <stdarg.h>

static void append(struct error *err, const char *text)
{
    size_t used = strlen(err->message);
    size_t room = sizeof(err->message) - used;
    text_copy(err->message + used, room, ": ");
    if (room > 2)
        text_copy(err->message + used + 2, room - 2, text);
}

void error_format(struct error *err, int code, bool explain, const char *format, ...)
{
    if (!err)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof(err->message), format, arguments);
    va_end(arguments);
    err->code = code;
    if (explain)
        append(err, strerrordesc_np(code));
}

void error_prepend(struct error *err, const char *format, ...)
{
    if (!err)
        return;
    struct error inner = *err;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof(err->message), format, arguments);
    va_end(arguments);
    append(err, inner.message);
}
