#include "envd/files/glob.h"

#include <fnmatch.h>

/* The first of these characters that is not escaped, nor within braces; or the end. */
static const char *find_bare(const char *text, const char *characters)
{
    for (int depth = 0; *text && (depth > 0 || !strchr(characters, *text)); text++) {
        if (*text == '\\' && text[1])
            text++;
        else if (*text == '{')
            depth++;
        else if (*text == '}' && depth > 0)
            depth--;
    }
    return text;
}

int globs_add(char ***globs, const char *pattern, struct error *err)
{
    const char *open = find_bare(pattern, "{");
    if (!*open) {
        if (strv_length(*globs) == GLOBS_MAX)
            return error_say(err, EINVAL, "the globs stand for more than %d patterns", GLOBS_MAX);
        const char *slash = strchr(pattern, '/');
        bool anchored = slash && (slash == pattern || slash[1]);
        strv_push(globs, xasprintf("%s%s", anchored ? "" : "**/", startswith(pattern, "./") ?: pattern));
        return 0;
    }
    const char *close = find_bare(open + 1, "}");
    if (!*close)
        return error_say(err, EINVAL, "a brace is not closed in the glob '%.200s'", pattern);
    for (const char *choice = open + 1, *end; choice <= close; choice = end + 1) {
        end = find_bare(choice, ",}");
        cleanup_free char *chosen =
            xasprintf("%.*s%.*s%s", (int)(open - pattern), pattern, (int)(end - choice), choice, close + 1);
        int r = globs_add(globs, chosen, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static const char *next_name(const char *text)
{
    text += strcspn(text, "/");
    return text + strspn(text, "/");
}

static bool name_matches(const char *glob, const char *path)
{
    cleanup_free char *pattern = xstrndup(glob, strcspn(glob, "/"));
    return fnmatch(pattern, path, FNM_PATHNAME | FNM_LEADING_DIR) == 0;
}

/* Only the latest "**" ever needs another try, so no pattern takes long. */
static bool glob_matches(const char *glob, const char *path)
{
    const char *retry_glob = NULL, *retry_path = NULL;
    for (glob += strspn(glob, "/"); *glob;) {
        if (streq(glob, "**") || startswith(glob, "**/")) {
            retry_glob = glob = next_name(glob);
            retry_path = path;
        } else if (*path && name_matches(glob, path)) {
            glob = next_name(glob);
            path = next_name(path);
        } else if (retry_glob && *retry_path) {
            glob = retry_glob;
            path = retry_path = next_name(retry_path);
        } else {
            return false;
        }
    }
    return true;
}

bool globs_match(char *const *globs, const char *path)
{
    for (; globs && *globs; globs++)
        if (glob_matches(*globs, path))
            return true;
    return false;
}
