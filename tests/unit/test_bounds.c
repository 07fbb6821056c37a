/* The limits of docs/limits.md that would take too long to reach through an API. */
#include "egress/gateway/bindings.h"
#include "engine/journal.h"
#include "support.h"

TEST(bounds, a_log_keeps_its_latest_entries)
{
    struct journal journal = {0};
    size_t count;
    for (int i = 0; i < 1001; i++) {
        cleanup_free char *message = xasprintf("%d", i);
        journal_log(&journal, LEVEL_INFO, message, NULL);
    }
    const struct journal_entry *entries = journal_entries(&journal, &count);
    require_int(count, 1000);
    require_text(entries[0].message, "1");
    require_text(entries[999].message, "1000");
    journal_done(&journal);
}

TEST(bounds, a_long_entry_is_cut_and_loses_its_fields)
{
    struct journal journal = {0};
    size_t count;
    for (int size = 512; size <= 513; size++) {
        cleanup_free char *message = xasprintf("%*s", size, "");
        cleanup_json json_t *fields = json_pack("{s:s}", "k", message + strlen("{'k':''}"));
        journal_log(&journal, LEVEL_INFO, message, fields);
    }
    const struct journal_entry *entries = journal_entries(&journal, &count);
    require_int(strlen(entries[0].message), 512);
    require_int(strlen(entries[0].fields), 512);
    require_int(strlen(entries[1].message), 512);
    require_text(entries[1].fields, "{}");
    journal_done(&journal);
}

TEST(bounds, metrics_keep_their_latest_samples)
{
    struct journal journal = {0};
    size_t count;
    for (int i = 0; i < 721; i++)
        journal_sample(&journal, &(struct sample){.time = SECONDS(i)}, false);
    const struct sample *samples = journal_samples(&journal, &count);
    require_int(count, 720);
    require_int(samples[0].time, SECONDS(1));
    require_int(samples[719].time, SECONDS(720));
    journal_done(&journal);
}

static const char *name_of(uint32_t number)
{
    static char name[32];
    snprintf(name, sizeof(name), "n%u.example.com", number);
    return name;
}

TEST(bounds, a_sandbox_has_proof_of_its_latest_lookups)
{
    struct bindings bindings = {0};
    for (uint32_t i = 0; i <= 2048; i++)
        bindings_add(&bindings, name_of(i), i + 1, PROOF_BOUND, 0);
    for (uint32_t i = 0; i <= 2048; i++)
        require_int(bindings_prove(&bindings, name_of(i), i + 1), i == 0 ? PROOF_NONE : PROOF_BOUND);
    bindings_done(&bindings);
}

TEST(bounds, an_address_keeps_its_latest_names_and_pushes_out_no_other)
{
    struct bindings bindings = {0};
    bindings_add(&bindings, "oldest.example.com", 1, PROOF_BOUND, 0);
    for (uint32_t i = 0; i <= 64; i++)
        bindings_add(&bindings, name_of(i), 2, PROOF_BOUND, 0);
    for (uint32_t i = 0; i <= 64; i++)
        require_int(bindings_prove(&bindings, name_of(i), 2), i == 0 ? PROOF_NONE : PROOF_BOUND);
    require_int(bindings_prove(&bindings, "oldest.example.com", 1), PROOF_BOUND);
    bindings_done(&bindings);
}
