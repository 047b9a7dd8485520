/* An MD5, to tell contents apart and to notice damage. It is no defence against forgery. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint8_t bytes[16];
} Digest;

Digest digest_of(const void *contents, size_t size);
/* Closes the checksum, which is an MD5. */
Digest digest_finish(GChecksum *sum);
bool digest_equal(Digest one, Digest other);
