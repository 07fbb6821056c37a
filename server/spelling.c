#include "server/spelling.h"

#include <ctype.h>

#define WORD_MAX 64

/* How many letters must be added, dropped, changed or swapped with their neighbour. */
static size_t edits_between(const char *a, size_t a_size, const char *b, size_t b_size)
{
    uint8_t edits[WORD_MAX + 1][WORD_MAX + 1];
    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            if (i == 0 || j == 0) {
                edits[i][j] = (uint8_t)(i + j);
                continue;
            }
            bool same = tolower((unsigned char)a[i - 1]) == tolower((unsigned char)b[j - 1]);
            int fewest = MIN(edits[i - 1][j - 1] + !same, MIN(edits[i - 1][j], edits[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                fewest = MIN(fewest, edits[i - 2][j - 2] + 1);
            edits[i][j] = (uint8_t)fewest;
        }
    }
    return edits[a_size][b_size];
}

void spelling_offer(struct spelling *spelling, const char *word)
{
    size_t typed_size = strlen(spelling->typed), size = strlen(word);
    if (typed_size > WORD_MAX || size > WORD_MAX)
        return;
    size_t distance = edits_between(spelling->typed, typed_size, word, size);
    bool begun = MIN(typed_size, size) >= 3 && strncmp(spelling->typed, word, MIN(typed_size, size)) == 0;
    if ((begun || distance <= MAX(typed_size, size) / 3) && (!spelling->nearest || distance < spelling->distance)) {
        spelling->nearest = word;
        spelling->distance = distance;
    }
}
