#include "base/digest.h"

#include <string.h>
#include <xxhash.h>

Digest digest_of(const void *contents, size_t size)
{
    XXH128_hash_t hash = XXH3_128bits(contents, size);
    Digest digest;
    memcpy(digest.bytes, &hash, sizeof digest.bytes);
    return digest;
}

Digest digest_finish(GChecksum *sum)
{
    Digest digest;
    g_checksum_get_digest(sum, digest.bytes, &(gsize){sizeof digest.bytes});
    return digest;
}

bool digest_equal(Digest one, Digest other)
{
    return memcmp(one.bytes, other.bytes, sizeof one.bytes) == 0;
}
