/* A guest's DNS query. The name that the policy judges is the one that c-ares reads from the same bytes, and c-ares can
 * read each answer that the gateway makes of it. */
#include <ares.h>
#include <strings.h>

#include "egress/gateway/question.h"
#include "fuzz.h"

#define ADDRESS 0xc6336401

static void compare_names(const struct question *question)
{
    char *name;
    long size;
    check(ares_expand_name(question->wire + NS_HFIXEDSZ, question->wire, (int)question->size, &name, &size) ==
          ARES_SUCCESS);
    check(strcasecmp(name, question->name) == 0 && (size_t)size == question->size - NS_HFIXEDSZ - NS_QFIXEDSZ);
    ares_free_string(name);
}

static void read_own_answer(const struct question *question)
{
    cleanup_buf struct buf answer = {0};
    question_answer(question, ns_r_noerror, (uint32_t[]){ADDRESS}, 1, 60, &answer);
    struct ares_addrttl found;
    int count = 1;
    check(ares_parse_a_reply((unsigned char *)buf_data(&answer), (int)answer.size, NULL, &found, &count) ==
          ARES_SUCCESS);
    check(count == 1 && ntohl(found.ipaddr.s_addr) == ADDRESS && found.ttl == 60);
}

static bool run(struct input input)
{
    struct question question;
    if (question_parse(input.data, input.size, &question) < 0)
        return false;
    check(question.size <= input.size && memcmp(question.wire, input.data, question.size) == 0);

    /* What follows the question stands for a server's answer. */
    cleanup_buf struct buf answer = {0}, passed = {0};
    buf_append(&answer, input.data + question.size, input.size - question.size);
    question_pass_answer(&question, &answer, NS_PACKETSZ, &passed);
    check(passed.size >= question.size && passed.size <= NS_PACKETSZ && memcmp(buf_data(&passed), input.data, 2) == 0);
    check(memcmp(buf_data(&passed) + NS_HFIXEDSZ, input.data + NS_HFIXEDSZ, question.size - NS_HFIXEDSZ) == 0);

    if (isempty(question.name))
        return false;
    compare_names(&question);
    if (question.type == ns_t_a)
        read_own_answer(&question);
    return true;
}

#define ONE_QUESTION "\x12\x34\1\0\0\1\0\0\0\0\0\0"

static const struct input seeds[] = {
    SEED(ONE_QUESTION "\1A\7example\0\0\1\0\1"),
    SEED(ONE_QUESTION "\4_sip\3x-1\0\0\x21\0\1" ONE_QUESTION "\4_SIP\3x-1\0\0\x21\0\1\xc0\x0c"),
};

FUZZ_TARGET(dns)
