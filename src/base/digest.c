#include "base/digest.h"

#include <string.h>

Digest digest_of(const void *contents, size_t size)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
    g_checksum_update(sum, contents, (gssize)size);
    return digest_finish(sum);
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
