#include "egress/gateway/question.h"

#include <arpa/inet.h>

#define FLAGS_AT 2
#define FLAG_ANSWER 0x80
#define FLAG_OPCODE 0x78
#define FLAG_TRUNCATED 0x02
#define FLAG_RECURSE 0x01
#define FLAG_RECURSIVE 0x80 /* In the next byte, above the result. */

static uint16_t word_at(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

static void put_word(struct buf *out, uint32_t word)
{
    buf_append(out, &(uint16_t){htons((uint16_t)word)}, sizeof(uint16_t));
}

int question_parse(const void *message, size_t size, struct question *ret)
{
    const uint8_t *bytes = message;
    size = MIN(size, sizeof(ret->wire));
    if (size < NS_HFIXEDSZ || (bytes[FLAGS_AT] & (FLAG_ANSWER | FLAG_OPCODE)) || word_at(bytes + 4) != 1)
        return -EBADMSG;

    char text[sizeof(ret->wire)];
    size_t at = NS_HFIXEDSZ, text_size = 0;
    bool plain = true;
    for (size_t label; at < size && (label = bytes[at]) != 0; at += 1 + label) {
        if (label > NS_MAXLABEL || at + 1 + label > size)
            return -EBADMSG;
        plain &= !memchr(bytes + at + 1, '.', label);
        memcpy(text + text_size, bytes + at + 1, label);
        text_size += label;
        text[text_size++] = '.';
    }
    ret->size = at + 1 + NS_QFIXEDSZ;
    if (ret->size > size)
        return -EBADMSG;
    memcpy(ret->wire, bytes, ret->size);
    ret->type = word_at(bytes + at + 1);
    if (!plain || word_at(bytes + at + 3) != ns_c_in || host_name_parse(text, text_size, ret->name) < 0)
        ret->name[0] = '\0';
    return 0;
}

static void begin_answer(const struct question *question, uint8_t flags, ns_rcode code, size_t count, struct buf *out)
{
    uint8_t header[NS_HFIXEDSZ] = {
        question->wire[0],
        question->wire[1],
        FLAG_ANSWER | flags | (question->wire[FLAGS_AT] & FLAG_RECURSE),
        FLAG_RECURSIVE | code,
        0,
        1,
        0,
        (uint8_t)count,
    };
    buf_append(out, header, sizeof(header));
    buf_append(out, question->wire + NS_HFIXEDSZ, question->size - NS_HFIXEDSZ);
}

void question_answer(const struct question *question, ns_rcode code, const uint32_t *addresses, size_t count,
                     uint32_t ttl, struct buf *out)
{
    begin_answer(question, 0, code, count, out);
    for (size_t i = 0; i < count; i++) {
        const uint32_t record[] = {
            NS_CMPRSFLGS << 8 | NS_HFIXEDSZ,
            ns_t_a,
            ns_c_in,
            ttl >> 16,
            ttl,
            NS_INADDRSZ,
            addresses[i] >> 16,
            addresses[i],
        };
        for (size_t word = 0; word < ARRAY_SIZE(record); word++)
            put_word(out, record[word]);
    }
}

/* The two questions differ at most in case, which some resolvers vary and check. */
void question_pass_answer(const struct question *question, const struct buf *answer, size_t limit, struct buf *out)
{
    if (answer->size < question->size || answer->size > limit) {
        bool cut = answer->size > limit;
        begin_answer(question, cut ? FLAG_TRUNCATED : 0, cut ? ns_r_noerror : ns_r_servfail, 0, out);
        return;
    }
    buf_append(out, question->wire, FLAGS_AT);
    buf_append(out, buf_data(answer) + FLAGS_AT, NS_HFIXEDSZ - FLAGS_AT);
    buf_append(out, question->wire + NS_HFIXEDSZ, question->size - NS_HFIXEDSZ);
    buf_append(out, buf_data(answer) + question->size, answer->size - question->size);
}
