#include "support.h"

TEST(buf, zeroes_are_an_empty_buffer)
{
    cleanup_buf struct buf buf = {0};
    require(buf_data(&buf));
    buf_append(&buf, NULL, 0);
    buf_clear(&buf);
    require_text(buf_string(&buf), "");
    require_int(buf.size, 0);
}

TEST(buf, is_a_queue_whose_memory_follows_its_content)
{
    cleanup_buf struct buf buf = {0};
    uint64_t consumed = 0;
    random_seed(1);
    for (int round = 0; round < 20000; round++) {
        pattern_append(&buf, consumed + buf.size, random_below(4097 - buf.size));
        require(pattern_follows(buf_data(&buf), consumed, buf.size));
        size_t size = random_below(buf.size + 1);
        buf_consume(&buf, size);
        consumed += size;
    }
    require(buf.capacity <= KIB(16));
}

TEST(buf, moving_keeps_the_order_of_any_pieces)
{
    cleanup_buf struct buf from = {0}, to = {0};
    uint64_t consumed = 0;
    random_seed(2);
    for (int round = 0; round < 20000; round++) {
        pattern_append(&from, consumed + to.size + from.size, random_below(4097 - from.size));
        buf_move(&to, &from, random_below(2) ? from.size : random_below(from.size + 1));
        require(pattern_follows(buf_data(&to), consumed, to.size));
        require(pattern_follows(buf_data(&from), consumed + to.size, from.size));
        size_t size = random_below(2) ? to.size : random_below(to.size + 1);
        buf_consume(&to, size);
        consumed += size;
    }
}

TEST(buf, moving_hands_over_a_full_block_but_copies_a_few_bytes)
{
    cleanup_buf struct buf from = {0}, few = {0}, all = {0};
    const char *block = buf_reserve(&from, KIB(64));
    buf_puts(&from, "few");
    buf_move(&few, &from, from.size);
    require(few.capacity < KIB(1) && buf_data(&from) == block);
    pattern_append(&from, 0, KIB(64));
    buf_move(&all, &from, from.size);
    require(buf_data(&all) == block && from.size == 0);
}

TEST(buf, printf_appends_text_of_any_length)
{
    for (int width = 1; width < 600; width++) {
        cleanup_buf struct buf buf = {0};
        cleanup_free char *expected = xasprintf("ab%*d", width, 7);
        buf_puts(&buf, "ab");
        buf_printf(&buf, "%*d", width, 7);
        require_int(buf.size, width + 2);
        require_text(buf_string(&buf), expected);
    }
}

TEST(buf, taking_the_string_empties_it)
{
    struct buf buf = {0};
    buf_puts(&buf, "one two");
    buf_consume(&buf, 4);
    cleanup_free char *text = buf_take_string(&buf);
    require_text(text, "two");
    require(!buf.memory && buf.size == 0);
}

TEST(buf, trim_frees_only_an_empty_one)
{
    struct buf buf = {0};
    buf_puts(&buf, "x");
    buf_trim(&buf);
    require_text(buf_string(&buf), "x");
    buf_consume(&buf, 1);
    buf_trim(&buf);
    require(!buf.memory);
}
