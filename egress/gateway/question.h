/* The question of a guest's DNS query, and answers to it (RFC 1035). */
#pragma once

#include <arpa/nameser.h>

#include "egress/target.h"

struct question {
    char name[HOST_NAME_SIZE]; /* Empty if it is no host name, or not of the class "internet". */
    uint16_t type;
    uint8_t wire[NS_HFIXEDSZ + NS_MAXCDNAME + NS_QFIXEDSZ]; /* The header and the question, as they came. */
    size_t size;
};

/* Fails for anything but a plain query with one question. What follows the question is ignored. */
int question_parse(const void *message, size_t size, struct question *ret);
void question_answer(const struct question *question, ns_rcode code, const uint32_t *addresses, size_t count,
                     uint32_t ttl, struct buf *out);
/* Makes a server's answer to the same question the answer to this one. One that is over `limit` is marked as cut. */
void question_pass_answer(const struct question *question, const struct buf *answer, size_t limit, struct buf *out);
