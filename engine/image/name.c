#include "engine/image/name.h"

#include <ctype.h>
#include <regex.h>

#include "common/encoding.h"

#define LABEL "[a-z0-9]([a-z0-9-]*[a-z0-9])?"
#define HOST "^(" LABEL "(\\." LABEL ")*|\\[[0-9a-f:]+\\])(:[1-9][0-9]{0,4})?$"
#define COMPONENT "[a-z0-9]+((\\.|_|__|-+)[a-z0-9]+)*"
#define REPOSITORY "^" COMPONENT "(/" COMPONENT ")*$"
#define TAG "^[A-Za-z0-9_][A-Za-z0-9_.-]*$"

static bool fits(const char *text, size_t array_size, const char *pattern)
{
    regex_t regex;
    if (strlen(text) >= array_size || regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    bool matches = regexec(&regex, text, 0, NULL, 0) == 0;
    regfree(&regex);
    return matches;
}

const char *image_digest_digits(const char *text)
{
    const char *digits = startswith(text, "sha256:");
    return digits && hex_valid(digits, DIGEST_SIZE - 1) ? digits : NULL;
}

int image_host_parse(const char *text, char ret[static IMAGE_HOST_SIZE], struct error *err)
{
    cleanup_free char *host = xstrdup(text);
    for (char *letter = host; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    const char *port = strrchr(host, ':');
    if (!fits(host, IMAGE_HOST_SIZE, HOST) ||
        (port && !strchr(port, ']') && parse_int(port + 1, 1, UINT16_MAX, &(int64_t){0}) < 0))
        return error_say(err, EINVAL, "'%.100s' is not a registry's host, with a port if wanted", text);
    text_copy(ret, IMAGE_HOST_SIZE,
              words_contain("index." DOCKER_HUB " registry-1." DOCKER_HUB, host) ? DOCKER_HUB : host);
    return 0;
}

/* Ends the text at `mark`, which may be NULL, and returns what followed. */
static char *cut_at(char *mark)
{
    if (!mark)
        return NULL;
    *mark = '\0';
    return mark + 1;
}

int image_name_parse(const char *text, struct image_name *ret, struct error *err)
{
    struct image_name name = {.host = DOCKER_HUB};
    if (strstr(text, "://"))
        return error_say(err, EINVAL, "an image's name has no scheme such as https://");
    cleanup_free char *copy = xstrdup(text);
    const char *digest = cut_at(strchr(copy, '@'));
    if (digest && !image_digest_digits(digest))
        return error_say(err, EINVAL, "a digest is 'sha256:' and 64 lowercase hex digits");

    char *path = copy;
    size_t first = strcspn(copy, "/");
    if (copy[first] && (strcspn(copy, ".:") < first || startswith(copy, "localhost/"))) {
        path = cut_at(copy + first);
        if (image_host_parse(copy, name.host, err) < 0)
            return -EINVAL;
    }
    const char *tag = cut_at(strchr(path, ':')) ?: "latest";
    if (!fits(tag, sizeof(name.tag), TAG))
        return error_say(err, EINVAL, "a tag has 1 to 128 letters, digits, '_', '.' and '-'");

    bool official = streq(name.host, DOCKER_HUB) && !strchr(path, '/');
    cleanup_free char *repository = xasprintf("%s%s", official ? "library/" : "", path);
    if (!fits(repository, sizeof(name.repository), REPOSITORY))
        return error_say(err, EINVAL,
                         "a name has 1 to 255 lowercase letters and digits, parted by '/', '.', '_' or '-'");
    TEXT_COPY(name.repository, repository);
    TEXT_COPY(name.tag, tag);
    TEXT_COPY(name.digest, image_digest_digits(digest) ?: "");
    *ret = name;
    return 0;
}
