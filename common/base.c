#include "common/base.h"

#include <ctype.h>
#include <stdarg.h>
#include <sys/random.h>

static void *checked(void *memory)
{
    if (!memory) {
        fputs("out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xzalloc(size_t size)
{
    return checked(calloc(1, MAX(size, 1)));
}

void *xrealloc(void *memory, size_t size)
{
    return checked(realloc(memory, MAX(size, 1)));
}

char *xstrdup(const char *text)
{
    return text ? checked(strdup(text)) : NULL;
}

char *xstrndup(const char *text, size_t size)
{
    return checked(strndup(text, size));
}

char *xasprintf(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    return checked(size < 0 ? NULL : text);
}

size_t strv_length(char *const *strings)
{
    size_t count = 0;
    while (strings && strings[count])
        count++;
    return count;
}

void strv_push(char ***strings, char *string)
{
    size_t count = strv_length(*strings);
    *strings = xrealloc(*strings, (count + 2) * sizeof(char *));
    (*strings)[count] = string;
    (*strings)[count + 1] = NULL;
}

bool strv_contains(char *const *strings, const char *string)
{
    for (; strings && *strings; strings++)
        if (streq(*strings, string))
            return true;
    return false;
}

void strv_free(char **strings)
{
    for (char **string = strings; string && *string; string++)
        free(*string);
    free(strings);
}

bool words_contain(const char *words, const char *word)
{
    for (size_t size; *words; words += size + (words[size] == ' ')) {
        size = strcspn(words, " ");
        if (size == strlen(word) && strncmp(words, word, size) == 0)
            return true;
    }
    return false;
}

void text_copy(char *destination, size_t size, const char *source)
{
    snprintf(destination, size, "%s", source ? source : "");
}

int parse_int(const char *text, int64_t min, int64_t max, int64_t *ret)
{
    if (!text || !isdigit((unsigned char)text[text[0] == '-']))
        return -EINVAL;
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (*end)
        return -EINVAL;
    if (errno || value < min || value > max)
        return -ERANGE;
    *ret = value;
    return 0;
}

void random_bytes(void *destination, size_t size)
{
    for (char *next = destination; size > 0;) {
        ssize_t got = TEMP_FAILURE_RETRY(getrandom(next, size, 0));
        if (got < 0)
            abort(); /* Cannot happen on a kernel that we run on, and no token may be guessable. */
        next += got;
        size -= (size_t)got;
    }
}
