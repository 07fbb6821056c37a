#include "firecracker/provenance.h"
#include "support.h"

static struct error err;

static int check(const char *model, const char *features)
{
    cleanup_json json_t *then = json_pack("{s:s, s:s}", "model", model, "features", features);
    cleanup_json json_t *now =
        json_pack("{s:s, s:s}", "model", "AuthenticAMD 25 1", "features", "fpu sse2 avx avx2 aes");
    return provenance_check_cpu(then, now, &err);
}

TEST(provenance, memory_needs_the_same_model_and_every_instruction_set)
{
    require_ok(check("AuthenticAMD 25 1", "fpu sse2 avx"), err);
    require_ok(check("AuthenticAMD 25 1", "sse2 rep_good ibrs_enhanced"), err);
    require_error(check("AuthenticAMD 25 1", "sse2 avx512f"), err, ENOTSUP,
                  "its memory was saved on a CPU with avx512f, which this one lacks");
    require_error(check("GenuineIntel 6 85", ""), err, ENOTSUP,
                  "its memory was saved on another CPU (GenuineIntel 6 85; this is AuthenticAMD 25 1)");
    require_ok(provenance_check_cpu(provenance_cpu(), provenance_cpu(), &err), err);
}
