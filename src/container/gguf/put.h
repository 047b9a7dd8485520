/* Appends GGUF's little-endian fields to a buffer. */
#pragma once

#include <glib.h>
#include <stdint.h>

static inline void gguf_put_u32(GString *out, uint32_t value)
{
    g_string_append_len(out, (const char *)&value, sizeof value);
}

static inline void gguf_put_u64(GString *out, uint64_t value)
{
    g_string_append_len(out, (const char *)&value, sizeof value);
}

static inline void gguf_put_string(GString *out, const char *text, size_t length)
{
    gguf_put_u64(out, length);
    g_string_append_len(out, text, (gssize)length);
}
