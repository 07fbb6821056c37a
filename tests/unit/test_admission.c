/* A shortage of memory, on the real engine. Moving the reserve makes one that ends on cue and harms nothing else. */
#include "engine_support.h"

TEST(admission, a_create_waits_for_memory)
{
    struct error err;
    open_engine();
    const struct sandbox *first = create_sandbox();
    test_engine->options.queue_seconds = 60;
    test_engine->options.memory_reserve_mib = INT32_MAX;

    struct create_request request = {
        .tenant = first->record.tenant, .template = "base", .lifecycle.lifetime = LIFETIME};
    require_ok(engine_create(test_engine, &request, noted(), &err), err);
    run_until(test_engine->admission.waiting == 1);
    require(!last.known);

    test_engine->options.memory_reserve_mib = 0;
    require_ok(await_outcome(), last.error);
    require_int(last.sandbox->record.state, STATE_RUNNING);
    close_engine();
}

TEST(admission, warm_guests_give_way_when_memory_is_short)
{
    open_engine();
    create_sandbox();
    create_sandbox();
    run_until(warm_count(test_engine) == 4); /* With the spare disks. */
    test_engine->options.memory_reserve_mib = INT32_MAX;
    run_until(warm_count(test_engine) == 0);
    test_engine->options.memory_reserve_mib = 0;
    run_until(warm_count(test_engine) == 4);
    close_engine();
}
