#include "firecracker/provenance.h"

#include <pthread.h>

#include "common/file.h"

static json_t *cpu;

static void read_cpu(void)
{
    cleanup_file FILE *info = fopen("/proc/cpuinfo", "re");
    cleanup_buf struct buf model = {0};
    cleanup_free char *line = NULL, *features = NULL;
    for (size_t room = 0; info && getline(&line, &room, info) > 1;) { /* To the end of the first CPU. */
        char *value = strstr(line, ": ");
        if (!value)
            continue;
        value[strcspn(value, "\n")] = '\0';
        if (startswith(line, "flags") && !features)
            features = xstrdup(value + 2);
        else if (startswith(line, "vendor_id") || startswith(line, "cpu family") || startswith(line, "model\t"))
            buf_printf(&model, "%s%s", model.size > 0 ? " " : "", value + 2);
    }
    cpu = json_pack("{s:s, s:s}", "model", buf_string(&model), "features", features ?: "");
}

json_t *provenance_cpu(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_cpu);
    return cpu;
}

int provenance_read(const char *directory, json_t **ret, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/" PROVENANCE_FILE, directory), *text = NULL;
    int r = file_read(AT_FDCWD, path, &text, err);
    return r < 0 ? r : json_parse_object(text, strlen(text), ret, err);
}

/* The host's kernel lists features of its own making beside the CPU's, and an upgrade changes those. Programs go wrong
 * only without instructions that they have seen. */
static bool is_instruction_set(const char *feature)
{
    return startswith(feature, "avx") || startswith(feature, "amx") || startswith(feature, "sse") ||
           startswith(feature, "bmi") || startswith(feature, "xsave") ||
           words_contain("aes adx f16c fma gfni pclmulqdq pku rdrand rdseed rtm sha_ni vaes vpclmulqdq", feature);
}

int provenance_check_cpu(const json_t *then, const json_t *now, struct error *err)
{
    const char *model = json_get_string(then, "model");
    if (!streq(model, json_get_string(now, "model")))
        return error_say(err, ENOTSUP, "its memory was saved on another CPU (%.60s; this is %.60s)", model ?: "unknown",
                         json_get_string(now, "model"));
    cleanup_free char *features = xstrdup(json_get_string(then, "features"));
    for (char *rest = features, *feature; (feature = strsep(&rest, " "));)
        if (is_instruction_set(feature) && !words_contain(json_get_string(now, "features"), feature))
            return error_say(err, ENOTSUP, "its memory was saved on a CPU with %.40s, which this one lacks", feature);
    return 0;
}
