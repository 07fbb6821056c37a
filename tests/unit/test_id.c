#include "common/encoding.h"
#include "common/file.h"
#include "engine/id.h"
#include "support.h"

static uint64_t number_at(const char *id, size_t start, size_t digits)
{
    cleanup_free char *text = xstrndup(id + start, digits);
    return strtoull(text, NULL, 16);
}

TEST(id, begins_with_the_time)
{
    char id[ID_SIZE];
    uint64_t before = (uint64_t)clock_wall();
    require(hex_valid(id_new(id), 32));
    require(number_at(id, 0, 12) >= before && number_at(id, 0, 12) <= (uint64_t)clock_wall());
}

TEST(id, is_a_uuid_v7_with_every_spare_bit_random)
{
    uint64_t ever[2] = {0}, always[2] = {UINT64_MAX, UINT64_MAX};
    for (int round = 0; round < 200; round++) {
        char id[ID_SIZE];
        id_new(id);
        const uint64_t parts[] = {number_at(id, 12, 4), number_at(id, 16, 16)};
        for (size_t i = 0; i < 2; i++) {
            ever[i] |= parts[i];
            always[i] &= parts[i];
        }
    }
    require(always[0] == 0x7000 && ever[0] == 0x7fff);
    require(always[1] == 0x8000000000000000 && ever[1] == 0xbfffffffffffffff);
}

TEST(id, digests_are_sha256)
{
    char digest[DIGEST_SIZE], of_file[DIGEST_SIZE];
    require_text(digest_of("abc", 3, digest), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    cleanup_free char *text = xasprintf("%200000s", "end");
    require_int(digest_of_file(scratch_path("file"), of_file, NULL), -ENOENT);
    require_int(file_write(AT_FDCWD, scratch_path("file"), 0600, text, NULL), 0);
    require_int(digest_of_file(scratch_path("file"), of_file, NULL), 0);
    require_text(of_file, digest_of(text, strlen(text), digest));
}

TEST(id, secrets_are_equal_only_in_full)
{
    require(secret_equal("token", "token"));
    require(!secret_equal("token", "tokem") && !secret_equal("tok", "token") && !secret_equal("token", "tok"));
    require(!secret_equal("", "token") && !secret_equal(NULL, "token") && !secret_equal(NULL, NULL));
}
