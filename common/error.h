/* Errors that carry context. A fallible call returns -errno and fills one of these; each caller may put its own part
 * in front, and the boundary logs it or turns it into a reply. Every function here accepts NULL for `err`. */
#pragma once

#include "common/base.h"

struct error {
    int code; /* A positive errno, or 0 for no error. */
    char message[508];
};

void error_format(struct error *err, int code, bool explain, const char *format, ...) PRINTF(4, 5);
void error_add_sentence(struct error *err, const char *sentence);
void error_prepend(struct error *err, const char *format, ...) PRINTF(2, 3);

/* A macro, so that the compiler and the analyser see that the result is negative. */
#define ERROR_RETURN(err, number, explain, ...)          \
    ({                                                   \
        int code_ = (number);                            \
        code_ = code_ > 0 ? -code_ : code_;              \
        code_ = code_ < 0 ? code_ : -EIO;                \
        error_format(err, -code_, explain, __VA_ARGS__); \
        code_;                                           \
    })

/* These take an errno of either sign and return the negative one. */
#define error_set(err, code, ...) ERROR_RETURN(err, code, true, __VA_ARGS__)  /* "text: strerror" */
#define error_say(err, code, ...) ERROR_RETURN(err, code, false, __VA_ARGS__) /* "text" */

/* Makes the message "text: message", and returns `result`. */
#define error_wrap(err, result, ...) (error_prepend(err, __VA_ARGS__), result)
/* Makes it "message. Advice", and returns `result`. */
#define error_advise(err, result, advice) (error_add_sentence(err, advice), result)
