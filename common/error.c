#include "common/error.h"

#include <stdarg.h>

static void append(struct error *err, const char *separator, const char *text)
{
    size_t used = strlen(err->message);
    snprintf(err->message + used, sizeof(err->message) - used, "%s%s", separator, text);
}

void error_add_sentence(struct error *err, const char *sentence)
{
    if (err && !isempty(err->message))
        append(err, err->message[strlen(err->message) - 1] == '.' ? " " : ". ", sentence);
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
        append(err, ": ", strerrordesc_np(code));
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
    append(err, ": ", inner.message);
}
