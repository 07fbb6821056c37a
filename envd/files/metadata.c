#include "envd/files/metadata.h"

#include <ctype.h>
#include <linux/limits.h>
#include <strings.h>
#include <sys/xattr.h>

#define HEADER_PREFIX "X-Metadata-"
#define ATTRIBUTE_PREFIX "user.e2b."
#define TOTAL_MAX 4096

static bool printable(const char *text)
{
    for (; *text; text++)
        if (!isprint((unsigned char)*text))
            return false;
    return true;
}

int metadata_from_headers(const struct http_head *head, json_t **ret, struct error *err)
{
    cleanup_json json_t *metadata = json_object();
    size_t total = 0;
    for (const struct http_header *header = head->headers; header < head->headers + head->header_count; header++) {
        if (strncasecmp(header->name, HEADER_PREFIX, strlen(HEADER_PREFIX)) != 0)
            continue;
        cleanup_free char *key = xstrdup(header->name + strlen(HEADER_PREFIX));
        for (char *c = key; *c; c++)
            *c = (char)tolower((unsigned char)*c);
        size_t name_size = strlen(ATTRIBUTE_PREFIX) + strlen(key);
        if (isempty(key) || name_size > XATTR_NAME_MAX)
            return error_say(err, EINVAL, "a metadata key is empty or too long");
        if (!printable(header->value))
            return error_say(err, EINVAL, "metadata '%s' must be printable ASCII", key);
        total += name_size + strlen(header->value);
        json_object_set_new(metadata, key, json_string(header->value));
    }
    if (total > TOTAL_MAX)
        return error_say(err, EINVAL, "the metadata is larger than %d bytes", TOTAL_MAX);
    *ret = TAKE(metadata);
    return 0;
}

int metadata_store(int fd, json_t *metadata, struct error *err)
{
    char names[XATTR_LIST_MAX];
    ssize_t size = flistxattr(fd, names, sizeof(names));
    for (const char *name = names; name < names + MAX(size, 0); name += strlen(name) + 1)
        if (startswith(name, ATTRIBUTE_PREFIX) && fremovexattr(fd, name) < 0)
            return error_set(err, errno, "remove %s", name);

    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        cleanup_free char *name = xasprintf(ATTRIBUTE_PREFIX "%s", key);
        if (fsetxattr(fd, name, json_string_value(value), json_string_length(value), 0) < 0)
            return error_set(err, errno, "store metadata '%s'", key);
    }
    return 0;
}

json_t *metadata_load(const char *path)
{
    json_t *metadata = NULL;
    char names[XATTR_LIST_MAX], value[TOTAL_MAX];
    ssize_t size = listxattr(path, names, sizeof(names));
    for (const char *name = names; name < names + MAX(size, 0); name += strlen(name) + 1) {
        const char *key = startswith(name, ATTRIBUTE_PREFIX);
        ssize_t value_size = key ? getxattr(path, name, value, sizeof(value)) : -1;
        if (value_size < 0)
            continue;
        if (!metadata)
            metadata = json_object();
        json_object_set_new(metadata, key, json_text_sized(value, (size_t)value_size));
    }
    return metadata;
}
