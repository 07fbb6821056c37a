#include "native-api/idle.h"

#include "native-api/values.h"

#define DEFAULT_DELAY SECONDS(6 * 3600)
#define STAGES_MAX 100
#define ACTIONS "none pause suspend stop delete" /* From the weakest. */

static const struct set {
    const char *name, *kind, *source, *clock;
} sets[] = {
    {"access_idle", "inactivity", "access", "access"},
    {"command_idle", "inactivity", "command", "command"},
    {"guest_activity", "guest_activity", NULL, "guest"},
};

static const struct field set_fields[] = {
    {"kind", FIELD_STRING, FIELD_REQUIRED, NULL, "inactivity guest_activity"},
    {"activity_source", FIELD_STRING, 0, NULL, "access command"},
    {"max_guest_idle_extension", FIELD_STRING},
    {0},
};

static const struct field stage_fields[] = {
    {"condition_set", FIELD_STRING, FIELD_REQUIRED},
    {"at", FIELD_STRING, FIELD_REQUIRED},
    {"action", FIELD_STRING, FIELD_REQUIRED, NULL, ACTIONS},
    {0},
};

const struct field idle_fields[] = {
    {"wake", FIELD_OBJECT, 0, (const struct field[]){{"on", FIELD_STRINGS, 0, NULL, "access command"}, {0}}},
    {"condition_sets", FIELD_OBJECT},
    {"stages", FIELD_OBJECTS, 0, stage_fields},
    {0},
};

int idle_read_delay(const char *field, const char *text, int64_t *ret, struct error *err)
{
    int r = duration_parse(field, text, ret, err);
    if (r >= 0 && (*ret % 1000 != 0 || *ret > SECONDS(UINT32_MAX)))
        return error_say(err, EINVAL, "'%s' must come to whole seconds, from 1 to %u", field, UINT32_MAX);
    return r;
}

static json_t *policy_of_one_stage(int64_t delay, const char *action, bool wakes)
{
    return json_pack("{s:[s*], s:[{s:s, s:I, s:s}]}", "wake", wakes ? "access" : NULL, "stages", "clock", "access",
                     "after", (json_int_t)delay, "action", action);
}

static const struct set *set_named(const char *name)
{
    for (const struct set *set = sets; set < sets + ARRAY_SIZE(sets); set++)
        if (streq(set->name, name))
            return set;
    return NULL;
}

static int read_set(const char *name, json_t *body, json_t *idle, struct error *err)
{
    const struct set *set = set_named(name);
    if (!set)
        return error_say(err, EINVAL,
                         "'%.100s' is not a condition set: use access_idle, command_idle or guest_activity", name);
    int r = shape_check(body, set_fields, false, NULL, err);
    if (r < 0)
        return error_wrap(err, r, "condition set '%s'", name);
    const char *source = json_get_string(body, "activity_source");
    const char *extension = json_get_string(body, "max_guest_idle_extension");
    if (!streq(json_get_string(body, "kind"), set->kind) ||
        (set->source ? !streq(source, set->source) || extension : source != NULL))
        return error_say(err, EINVAL, "condition set '%s' must have the kind '%s'%s%s", name, set->kind,
                         set->source ? " and only the activity_source " : "", set->source ?: "");
    int64_t duration = 0;
    r = extension ? idle_read_delay("max_guest_idle_extension", extension, &duration, err) : 0;
    if (extension)
        json_object_set_new(idle, "extension", json_integer(duration));
    return r;
}

static int read_stages(const json_t *policy, json_t *stages, struct error *err)
{
    const json_t *given = json_object_get(policy, "stages"), *stage;
    if (json_array_size(given) > STAGES_MAX)
        return error_say(err, EINVAL, "'stages' can have %d entries", STAGES_MAX);
    int64_t last_time[ARRAY_SIZE(sets)] = {0}, last_strength[ARRAY_SIZE(sets)] = {0};
    size_t i;
    json_array_foreach(given, i, stage) {
        const char *name = json_get_string(stage, "condition_set"), *action = json_get_string(stage, "action");
        const struct set *set = set_named(name);
        if (!set || !json_object_get(json_object_get(policy, "condition_sets"), name))
            return error_say(err, EINVAL, "stage %zu names '%.100s', which is not among the condition_sets", i, name);
        static const char actions[] = ACTIONS;
        int64_t time, strength = strstr(actions, action) - actions;
        if (idle_read_delay("at", json_get_string(stage, "at"), &time, err) < 0)
            return error_wrap(err, -EINVAL, "stage %zu", i);
        if (time <= last_time[set - sets] || strength < last_strength[set - sets])
            return error_say(err, EINVAL, "stage %zu must be later than the one before it in '%s', and no weaker", i,
                             name);
        last_time[set - sets] = time;
        last_strength[set - sets] = strength;
        json_array_append_new(
            stages, json_pack("{s:s, s:I, s:s}", "clock", set->clock, "after", (json_int_t)time, "action", action));
    }
    return 0;
}

int idle_read(json_t *policy, json_t **ret, struct error *err)
{
    if (!policy) {
        *ret = policy_of_one_stage(DEFAULT_DELAY, "suspend", false);
        return 0;
    }
    bool on_access = false, on_command = false;
    size_t i;
    json_t *value;
    json_array_foreach(json_object_get(json_object_get(policy, "wake"), "on"), i, value)
        *(streq(json_string_value(value), "access") ? &on_access : &on_command) = true;
    cleanup_json json_t *idle =
        json_pack("{s:[s*, s*], s:[]}", "wake", on_access ? "access" : NULL, on_command ? "command" : NULL, "stages");

    const char *name;
    json_object_foreach(json_object_get(policy, "condition_sets"), name, value) {
        int r = read_set(name, value, idle, err);
        if (r < 0)
            return r;
    }
    int r = read_stages(policy, json_object_get(idle, "stages"), err);
    if (r >= 0)
        *ret = TAKE(idle);
    return r;
}

int idle_read_create(const json_t *body, json_t **ret, struct error *err)
{
    json_t *policy = json_object_get(body, "auto_lifecycle");
    const char *timeout = json_get_string(body, "idle_timeout"), *action = json_get_string(body, "idle_action");
    if (policy && (timeout || action))
        return error_say(err, EINVAL, "'auto_lifecycle' excludes 'idle_timeout' and 'idle_action'");
    if (!timeout)
        return action ? error_say(err, EINVAL, "'idle_action' needs 'idle_timeout'") : idle_read(policy, ret, err);
    int64_t delay;
    int r = idle_read_delay("idle_timeout", timeout, &delay, err);
    if (r >= 0)
        *ret = policy_of_one_stage(delay, action ?: "suspend", !streq(action, "delete"));
    return r;
}

json_t *idle_render(const json_t *idle)
{
    json_t *named = json_object(), *stages = json_array(), *stage;
    const json_t *extension = json_object_get(idle, "extension");
    size_t i;
    json_array_foreach(json_object_get(idle, "stages"), i, stage) {
        const struct set *set = sets;
        while (set < sets + ARRAY_SIZE(sets) - 1 && !streq(set->clock, json_get_string(stage, "clock")))
            set++;
        json_object_set_new(named, set->name,
                            json_pack("{s:s, s:s*, s:o*}", "kind", set->kind, "activity_source", set->source,
                                      "max_guest_idle_extension",
                                      extension && !set->source ? json_duration(json_integer_value(extension)) : NULL));
        json_array_append_new(stages, json_pack("{s:s, s:o, s:O}", "condition_set", set->name, "at",
                                                json_duration(json_get_count(stage, "after", 0)), "action",
                                                json_object_get(stage, "action")));
    }
    json_t *wake = json_object_get(idle, "wake");
    return json_pack("{s:{s:o}, s:o, s:o}", "wake", "on", wake ? json_incref(wake) : json_array(), "condition_sets",
                     named, "stages", stages);
}
