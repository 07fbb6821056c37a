/* What is stored of a volume. */
#pragma once

#include "engine/record.h"

struct volume_record {
    char id[ID_SIZE], tenant[ID_SIZE], node[ID_SIZE];
    char name[NAME_SIZE];
    int64_t created_at;
};
