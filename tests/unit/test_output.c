#include "envd/process/output.h"
#include "support.h"

#define PIECE ((size_t)KIB(32))

static struct output output;
static uint64_t produced;

static void ignore(void *data)
{
}

static void produce(void)
{
    cleanup_buf struct buf piece = {0};
    pattern_append(&piece, produced, PIECE);
    output_append(&output, produced / PIECE % 2 ? OUTPUT_STDERR : OUTPUT_STDOUT, buf_data(&piece), PIECE);
    produced += PIECE;
}

/* The reader must get all that was produced from `offset` on, and nothing else. */
static void require_rest(struct output_reader *reader, uint64_t offset)
{
    for (struct output_piece piece; output_read(&output, reader, &piece); offset += piece.size) {
        require_int(piece.kind, offset / PIECE % 2 ? OUTPUT_STDERR : OUTPUT_STDOUT);
        require(pattern_follows(piece.data, offset, piece.size));
    }
    require_int(offset, produced);
    output_settle(&output);
}

TEST(output, what_a_reader_missed_is_delivered_once)
{
    struct output_reader first = {.on_news = ignore}, second = first;
    output_init(&output, ignore, NULL);
    output_attach(&output, &first);
    produce();
    require_rest(&first, 0);
    produce();
    output_detach(&output, &first);
    produce();
    output_attach(&output, &second);
    require_rest(&second, PIECE);
    require(!output.records.memory);
    output_done(&output);
}

TEST(output, without_readers_the_newest_mib_is_kept_and_the_process_runs_on)
{
    struct output_reader reader = {.on_news = ignore};
    output_init(&output, ignore, NULL);
    while (produced < 4 * OUTPUT_MAX) {
        produce();
        require(!output_full(&output) && output.records.size <= OUTPUT_MAX);
    }
    output_attach(&output, &reader);
    require_rest(&reader, produced - (OUTPUT_MAX - PIECE)); /* The pieces' headers take the room of one. */
    output_done(&output);
}

TEST(output, the_slowest_reader_sets_the_pace_and_misses_nothing)
{
    struct output_reader fast = {.on_news = ignore}, slow = fast;
    output_init(&output, ignore, NULL);
    output_attach(&output, &fast);
    output_attach(&output, &slow);
    while (!output_full(&output)) {
        produce();
        require_rest(&fast, produced - PIECE);
    }
    require_int(produced, OUTPUT_MAX);
    require_rest(&slow, 0);
    require(!output_full(&output) && !uv_loop_alive(uv_default_loop()));
    output_done(&output);
}

TEST(output, a_reader_that_stands_still_is_cut_off_only_once_another_waits)
{
    struct output_reader stuck = {.on_news = ignore}, waiting = stuck;
    output_init(&output, ignore, NULL);
    output_attach(&output, &stuck);
    while (!output_full(&output))
        produce();
    require(!uv_loop_alive(uv_default_loop()));

    output_attach(&output, &waiting);
    require_rest(&waiting, 0);
    run_until(stuck.cut_off);
    require(!waiting.cut_off && !output_full(&output));
    produce();
    require_rest(&waiting, OUTPUT_MAX);
    output_done(&output);
}
