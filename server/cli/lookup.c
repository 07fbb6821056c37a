#include "server/cli/lookup.h"

#include <ctype.h>

#include "native-api/values.h"
#include "server/spelling.h"

#define ABBREVIATION_MIN 4 /* So that a slip of the finger names nothing. */

/* Leaves out a prefix such as "sbx_", and the hyphens. Empty if it is no id, nor a part of one. */
static char *digits_of(const char *id, char digits[static ID_SIZE])
{
    size_t count = 0;
    for (id = startswith(id, "sbx_") ?: startswith(id, "snap_") ?: id ?: ""; *id; id++) {
        if (*id == '-')
            continue;
        if (!isxdigit((unsigned char)*id) || count == ID_SIZE - 1) {
            count = 0;
            break;
        }
        digits[count++] = (char)tolower((unsigned char)*id);
    }
    digits[count] = '\0';
    return digits;
}

/* An id begins with its time, so its end tells it from its neighbours sooner. */
static bool abbreviates(const char *word, const char *id)
{
    char part[ID_SIZE], whole[ID_SIZE];
    size_t size = strlen(digits_of(word, part)), whole_size = strlen(digits_of(id, whole));
    return size >= ABBREVIATION_MIN && size <= whole_size &&
           (startswith(whole, part) || streq(whole + whole_size - size, part));
}

int lookup_among(const json_t *items, const char *noun, const char *naming, const char *word, json_t **ret,
                 struct error *err)
{
    struct spelling spelling = {.typed = word};
    json_t *item, *named = NULL, *abbreviated = NULL;
    size_t i, named_count = 0, abbreviated_count = 0;
    json_array_foreach(items, i, item) {
        const char *name = json_get_string(item, naming);
        if (streq(name, word)) {
            named = item;
            named_count++;
        } else if (abbreviates(word, json_get_string(item, "id"))) {
            abbreviated = item;
            abbreviated_count++;
        } else if (name) {
            spelling_offer(&spelling, name);
        }
    }
    if (named_count > 1)
        return error_say(err, ENOTUNIQ, "there is more than one %s '%.100s': give its id", noun, word);
    if (!named && abbreviated_count > 1)
        return error_say(err, ENOTUNIQ, "'%.100s' is in the id of more than one %s: give more of it, or its end", word,
                         noun);
    *ret = named ?: abbreviated;
    if (!*ret && spelling.nearest)
        return error_say(err, ENOENT, "there is no %s '%.100s' (did you mean '%s'?)", noun, word, spelling.nearest);
    return *ret ? 0 : error_say(err, ENOENT, "there is no %s '%.100s'", noun, word);
}

int lookup_sandbox(struct client *client, const char *word, char ret[static ID_SIZE], struct error *err)
{
    if (strlen(digits_of(word, ret)) == ID_SIZE - 1)
        return 0;
    cleanup_json json_t *sandboxes = NULL;
    json_t *sandbox = NULL;
    int r = client_list(client, "/v1/sandboxes", 0, &sandboxes, err);
    if (r >= 0)
        r = lookup_among(sandboxes, "sandbox", "name", word, &sandbox, err);
    if (r == -ENOENT && !client->tenant)
        return error_advise(err, r, "Another tenant's takes --tenant");
    if (r >= 0 && strlen(digits_of(json_get_string(sandbox, "id"), ret)) != ID_SIZE - 1)
        return error_say(err, EPROTO, "%s does not answer as alcove does", client->url);
    return r;
}

char *sandbox_path(const char *id, const char *rest)
{
    return xasprintf("/v1/sandboxes/%s%s", public_id("sbx_", id, (char[PUBLIC_ID_SIZE]){0}), rest);
}
