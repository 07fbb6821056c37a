/* What every file needs: sizes, allocation, and locals that release themselves. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define KIB(n) ((int64_t)(n) << 10)
#define MIB(n) ((int64_t)(n) << 20)
#define GIB(n) ((int64_t)(n) << 30)
#define SECONDS(n) ((int64_t)(n)*1000) /* Times and durations are in milliseconds unless their name says otherwise. */

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(string, first) __attribute__((format(printf, string, first)))
#define CLEANUP(function) __attribute__((cleanup(function##_p)))

/* Makes `CLEANUP(function) type x` call function(x) at the end of the scope, unless x is NULL. */
#define DEFINE_CLEANUP(type, function)                          \
    static inline void function##_p(__typeof__(type) *variable) \
    {                                                           \
        if (*variable)                                          \
            function(*variable);                                \
    }

/* Moves a pointer out of a variable, so that its cleanup does nothing. */
#define TAKE(variable)                          \
    ({                                          \
        __typeof__(variable) taken_ = variable; \
        (variable) = NULL;                      \
        taken_;                                 \
    })

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

/* Closes *fd if it is open, and leaves errno alone. */
static inline void close_fd(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(take_fd(fd));
    errno = saved;
}

static inline void free_p(void *variable)
{
    free(*(void **)variable);
}

void strv_free(char **strings);

DEFINE_CLEANUP(FILE *, fclose)
DEFINE_CLEANUP(DIR *, closedir)
DEFINE_CLEANUP(char **, strv_free)

#define cleanup_free CLEANUP(free)
#define cleanup_file CLEANUP(fclose)
#define cleanup_dir CLEANUP(closedir)
#define cleanup_strv CLEANUP(strv_free)
#define cleanup_close __attribute__((cleanup(close_fd)))

/* These abort when memory runs out. Every size that a peer controls is bounded before it gets here. */
void *xzalloc(size_t size) __attribute__((returns_nonnull));
void *xrealloc(void *memory, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text); /* NULL stays NULL. */
char *xstrndup(const char *text, size_t size) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) PRINTF(1, 2) __attribute__((returns_nonnull));

/* A strv is a NULL-terminated array of allocated strings; NULL is an empty one. Pushing takes the string. */
void strv_push(char ***strings, char *string);
size_t strv_length(char *const *strings);
bool strv_contains(char *const *strings, const char *string);

/* False if either is NULL. */
static inline bool streq(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

/* Returns what follows the prefix, or NULL. */
static inline const char *startswith(const char *text, const char *prefix)
{
    size_t size = strlen(prefix);
    return text && strncmp(text, prefix, size) == 0 ? text + size : NULL;
}

static inline bool isempty(const char *text)
{
    return !text || !*text;
}

/* Whether a list of words, with one space between each two, has that one. */
bool words_contain(const char *words, const char *word);

/* Copies into an array, cutting what does not fit. */
void text_copy(char *destination, size_t size, const char *source);
#define TEXT_COPY(array, source) text_copy(array, sizeof(array), source)

/* Accepts a whole decimal number from min to max, and nothing else. */
int parse_int(const char *text, int64_t min, int64_t max, int64_t *ret);

void random_bytes(void *destination, size_t size);
