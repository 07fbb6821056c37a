#include <endian.h>
#include <sys/socket.h>

#include "common/link.h"
#include "support.h"

#define FINAL (1U << 31)

/* The owner of a link. It writes the pattern from `origin` on, and expects that of its peer. */
struct end {
    struct link *link;
    struct stream *stream;
    uint64_t origin, total, written, taken;
};

static struct end ends[2];

static void open_ends(uint64_t first_total, uint64_t second_total)
{
    for (size_t i = 0; i < 2; i++) {
        struct link *link = link_new(NULL, NULL);
        ends[i] = (struct end){.link = link,
                               .stream = link_stream(link),
                               .origin = i * 500009,
                               .total = i == 0 ? first_total : second_total};
    }
}

static void free_ends(void)
{
    stream_free(ends[0].stream);
    stream_free(ends[1].stream);
}

static void join_ends(int buffer_size)
{
    int fds[2];
    make_socket_pair(fds, buffer_size);
    link_attach(ends[0].link, fds[0]);
    link_attach(ends[1].link, fds[1]);
}

static void work(size_t side, size_t write_max, size_t take_max)
{
    struct end *end = &ends[side], *peer = &ends[!side];
    struct stream *stream = end->stream;
    require(!stream->broken && stream->in.size <= STREAM_WINDOW);
    require(!stream->eof || end->taken + stream->in.size == peer->total);

    size_t size = stream_congested(stream) ? 0 : MIN(write_max, end->total - end->written);
    pattern_append(&stream->out, end->origin + end->written, size);
    end->written += size;
    stream->shutdown = end->written == end->total;

    size = MIN(take_max, stream->in.size);
    require(pattern_follows(buf_data(&stream->in), peer->origin + end->taken, size));
    buf_consume(&stream->in, size);
    end->taken += size;
    stream_kick(stream);
}

static bool finished(void)
{
    return ends[0].stream->eof && ends[1].stream->eof && ends[0].taken == ends[1].total &&
           ends[1].taken == ends[0].total;
}

/* Small sizes are as likely as large ones. */
static size_t random_size(void)
{
    return random_below((size_t)2 << random_below(19));
}

/* Fails if the link stops moving before all has arrived. */
static void run_to_the_end(void (*round)(void))
{
    uint64_t before = 0;
    for (int idle = 0; !finished(); idle++) {
        round();
        turn();
        if (ends[0].taken + ends[1].taken > before)
            idle = 0;
        before = ends[0].taken + ends[1].taken;
        require(idle < 100000);
    }
    free_ends();
}

static size_t parks;

static void round_with_parks(void)
{
    static size_t slowness[2];
    for (size_t side = 0; side < 2; side++)
        work(side, random_size(), random_size() >> slowness[side]);
    if (random_below(8) > 0)
        return;

    /* Either as the channel does it, or with both ends losing what is in the socket. */
    size_t first = random_below(2);
    if (random_below(2) == 0)
        link_expect_park(ends[!first].link);
    else
        link_park(ends[!first].link);
    link_park(ends[first].link);
    for (size_t waits = random_below(4); waits > 0; waits--) {
        work(random_below(2), random_size(), random_size());
        turn();
    }
    join_ends(1 << random_below(19));
    slowness[first] = (size_t[]){0, 0, 6, 20}[random_below(4)];
    parks++;
}

TEST(link, parking_at_random_loses_and_repeats_nothing)
{
    for (uint64_t seed = 1; seed <= 16; seed++) {
        random_seed(seed);
        open_ends(MIB(16) + random_size(), MIB(16) + random_size());
        join_ends(0);
        run_to_the_end(round_with_parks);
    }
    require(parks > 1000);
}

/* The test carries the bytes between the two sockets, so it can stop after any one of them. */
static int taps[2] = {-1, -1};

static void tap_ends(void)
{
    for (size_t side = 0; side < 2; side++) {
        int fds[2];
        make_socket_pair(fds, 0);
        link_attach(ends[side].link, fds[0]);
        close_fd(&taps[side]);
        taps[side] = fds[1];
    }
}

static size_t carry(size_t from, size_t size)
{
    char bytes[256];
    ssize_t got = recv(taps[from], bytes, MIN(size, sizeof(bytes)), 0);
    send_bytes(taps[!from], bytes, (size_t)MAX(got, 0));
    return (size_t)MAX(got, 0);
}

static void round_at_full_speed(void)
{
    work(0, STREAM_WINDOW, SIZE_MAX);
    work(1, STREAM_WINDOW, SIZE_MAX);
}

TEST(link, a_socket_may_end_after_any_byte_of_a_header_or_a_payload)
{
    enum {
        WIRE_SIZE = 3 * (12 + 5)
    };
    for (size_t forth = 0; forth <= WIRE_SIZE; forth++) {
        for (size_t back = 0; back <= WIRE_SIZE; back++) {
            open_ends(15, 15);
            tap_ends();
            size_t left[] = {forth, back};
            for (size_t frame = 0; frame < 6; frame++) {
                size_t side = frame % 2;
                work(side, 5, 3);
                settle();
                left[side] -= left[side] > 0 ? carry(side, left[side]) : 0;
                settle();
            }
            require(left[0] == 0 && left[1] == 0);
            join_ends(0);
            run_to_the_end(round_at_full_speed);
        }
    }
}

static void round_with_parks_at_the_wrap(void)
{
    round_at_full_speed();
    if (llabs((int64_t)ends[1].taken - GIB(4)) < MIB(2) && random_below(3) == 0) {
        join_ends(KIB(16));
        parks++;
    }
}

TEST(link, offsets_wrap_after_4_gib)
{
    random_seed(1);
    open_ends(GIB(4) + MIB(4), 0);
    join_ends(STREAM_WINDOW);
    run_to_the_end(round_with_parks_at_the_wrap);
    require(parks > 10);
}

TEST(link, a_reader_that_takes_nothing_holds_one_window_and_still_sees_the_hang_up)
{
    open_ends(MIB(8), 1);
    join_ends(0);
    for (int round = 0; round < 100; round++) {
        work(0, KIB(64), 0);
        settle();
    }
    require_int(ends[0].written, STREAM_WINDOW);
    require_int(ends[1].stream->in.size, STREAM_WINDOW);
    stream_free(TAKE(ends[0].stream));
    run_until(ends[1].stream->broken);
    require(pattern_follows(buf_data(&ends[1].stream->in), 0, STREAM_WINDOW));
    free_ends();
}

static void count_call(void *count)
{
    ++*(int *)count;
}

TEST(link, an_expected_park_holds_for_one_socket_only)
{
    int freed = 0, fds[2];
    struct link *link = link_new(count_call, &freed);
    require(link_parked(link));
    for (int expected = 1; expected >= 0; expected--) {
        make_socket_pair(fds, 0);
        link_attach(link, fds[0]);
        require(!link_parked(link));
        if (expected)
            link_expect_park(link);
        close(fds[1]);
        settle();
        require_int(link_parked(link), expected);
        require_int(link_stream(link)->broken, !expected);
    }
    stream_free(link_stream(link));
    require_int(freed, 1);
}

static void free_first_end(void *data)
{
    stream_free(TAKE(ends[0].stream));
}

TEST(link, the_owner_hears_of_a_break_later_and_may_free_it_then)
{
    open_ends(0, 0);
    join_ends(0);
    stream_set_owner(ends[0].stream, free_first_end, NULL);
    link_break(ends[0].link);
    require(ends[0].stream);
    run_until(!ends[0].stream && ends[1].stream->broken);
    free_ends();
}

struct frame {
    uint32_t flags_and_size, offset, consumed;
};

/* Sends frames with the right bytes in them to a link that has 10 bytes of its own under way. Only the last frame is
 * at fault: the link must break there, and hold no more than a window of the right bytes. */
static void require_last_frame_breaks(const struct frame *frames, size_t count)
{
    open_ends(11, 0);
    tap_ends();
    work(0, 10, 0);
    link_expect_park(ends[0].link); /* That excuses a closed socket, and nothing else. */
    const struct stream *stream = ends[0].stream;
    for (const struct frame *frame = frames; frame < frames + count; frame++) {
        settle();
        require(!stream->broken);
        cleanup_buf struct buf wire = {0};
        struct frame header = {htobe32(frame->flags_and_size), htobe32(frame->offset), htobe32(frame->consumed)};
        buf_append(&wire, &header, sizeof(header));
        pattern_append(&wire, frame->offset, frame->flags_and_size & 0xffffff);
        for (ssize_t size = 0; wire.size > 0 && !stream->broken; turn()) {
            size = send(taps[0], buf_data(&wire), wire.size, 0);
            buf_consume(&wire, (size_t)MAX(size, 0));
        }
    }
    settle();
    require(stream->broken && stream->eof && stream->gone && !link_parked(ends[0].link));
    require(stream->in.size <= STREAM_WINDOW && pattern_follows(buf_data(&stream->in), 0, stream->in.size));
    free_ends();
}

#define require_breaks(...) \
    require_last_frame_breaks((struct frame[]){__VA_ARGS__}, ARRAY_SIZE(((struct frame[]){__VA_ARGS__})))

TEST(link, a_gap_breaks_it)
{
    require_breaks({1, 1, 0});
    require_breaks({4, 0, 0}, {1, 5, 0});
    require_breaks({0, 1U << 31, 0});
}

TEST(link, bytes_from_before_the_start_break_it)
{
    require_breaks({1, UINT32_MAX, 0});
}

TEST(link, more_than_a_window_breaks_it)
{
    require_breaks({STREAM_WINDOW, 0, 0}, {1, STREAM_WINDOW, 0});
    require_breaks({0xffffff, 0, 0});
}

TEST(link, a_report_of_what_was_never_sent_or_one_that_goes_back_breaks_it)
{
    require_breaks({0, 0, 11});
    require_breaks({0, 0, 10}, {0, 0, 9});
}

TEST(link, data_after_the_end_breaks_it)
{
    require_breaks({FINAL | 4, 0, 0}, {FINAL, 4, 0}, {1, 4, 0});
}

TEST(link, a_repeat_on_the_same_socket_breaks_it)
{
    require_breaks({4, 0, 0}, {4, 0, 0});
}

TEST(link, an_end_before_what_has_arrived_breaks_it)
{
    require_breaks({4, 0, 0}, {FINAL | 2, 0, 0});
}

TEST(link, frames_of_random_numbers_never_overfill_it)
{
    random_seed(1);
    for (int round = 0; round < 1000; round++) {
        open_ends(MIB(1), 0);
        tap_ends();
        work(0, random_size(), 0);
        const struct stream *stream = ends[0].stream;
        for (int count = 0; count < 20 && !stream->broken; count++) {
            uint32_t size = (uint32_t)random_below(64), back = (uint32_t)random_below(stream->in.size + 2);
            uint32_t words[3 + 16] = {htobe32(size | (random_below(8) ? 0 : FINAL)),
                                      htobe32((uint32_t)stream->in.size - back),
                                      htobe32((uint32_t)((size_t)count * 8 + random_below(9)))};
            send_bytes(taps[0], words, 12 + size - (random_below(10) == 0));
            settle();
            require(stream->in.size <= STREAM_WINDOW && stream->out.size <= ends[0].written);
        }
        free_ends();
    }
}
