#include "export/gguf/block_attention.h"

#define WINDOW_PATTERN "attention.sliding_window_pattern"

/* The last block of each period has full attention. With a period of 0, none has. */
static bool ends_period(size_t block, uint64_t period)
{
    return period > 0 && (block + 1) % period == 0;
}

static bool has_option(const json_t *options, const char *name)
{
    return json_is_true(json_object_get(options, name));
}

bool block_attention_knows_recurrence(const json_t *options)
{
    return json_object_get(options, "attention_period") ||
           has_option(options, "recurrent_without_kv_heads");
}

/* `listed` is NULL, or the file's flag for each block, which takes the place of the period. */
static bool is_recurrent(const GgufMetadata *metadata, const json_t *options, const uint8_t *listed,
                         size_t block)
{
    if (has_option(options, "recurrent_without_kv_heads"))
        return gguf_arch_count(metadata, "attention.head_count_kv", block, 1) == 0;
    const json_t *period = json_object_get(options, "attention_period");
    if (!period)
        return false;
    if (listed)
        return listed[block];
    return !ends_period(block, gguf_arch_count(metadata, "full_attention_interval", 0,
                                               (uint64_t)json_integer_value(period)));
}

/* NULL, or a new array with a flag for each block. Some converters write those as integers. */
static uint8_t *read_flags(const GgufMetadata *metadata, const char *name, size_t count)
{
    g_autofree char *key = gguf_arch_key(metadata, name);
    g_autofree int32_t *numbers = gguf_get_numbers(metadata, key, GGUF_I32, count);
    if (!numbers)
        numbers = gguf_get_numbers(metadata, key, GGUF_U32, count);
    if (!numbers)
        return gguf_get_numbers(metadata, key, GGUF_BOOL, count);
    uint8_t *flags = g_new(uint8_t, count);
    for (size_t i = 0; i < count; i++)
        flags[i] = numbers[i] != 0;
    return flags;
}

BlockAttention *block_attention_read(const GgufMetadata *metadata, const json_t *options,
                                     size_t *count)
{
    g_autofree uint8_t *slides = read_flags(metadata, WINDOW_PATTERN, *count);
    g_autofree uint8_t *recurs = read_flags(metadata, "attention.recurrent_layers", *count);
    uint64_t in_head = options ? gguf_arch_count(metadata, "nextn_predict_layers", 0, 0) : 0;
    *count -= in_head < *count ? in_head : 0;

    /* An architecture has sliding attention only if it gives a default period. */
    const json_t *sliding = json_object_get(options, "window_period");
    uint64_t sliding_period =
        gguf_arch_count(metadata, WINDOW_PATTERN, 0, (uint64_t)json_integer_value(sliding));
    uint64_t window = gguf_arch_count(metadata, "attention.sliding_window", 0, 0);
    if (json_object_get(options, "chunk"))
        window = (uint64_t)json_integer_value(json_object_get(options, "chunk"));
    /* The first block of a period is the last of one that begins so much earlier. */
    size_t shift = has_option(options, "period_starts_full") ? sliding_period - 1 : 0;
    BlockAttention *types = g_new0(BlockAttention, *count);
    for (size_t i = 0; i < *count; i++) {
        types[i].kv_block = i;
        if (has_option(options, "one_sublayer") &&
            gguf_arch_count(metadata, "feed_forward_length", i, 0) > 0) {
            types[i].attention = ATTENTION_NONE;
        } else if (is_recurrent(metadata, options, recurs, i)) {
            types[i].attention = ATTENTION_LINEAR;
        } else if (sliding && (slides ? slides[i] : !ends_period(i + shift, sliding_period))) {
            types[i].attention = ATTENTION_SLIDING;
            types[i].window = MIN(window, UINT32_MAX);
        }
    }

    /* Of the last two blocks that have keys of their own, llama.cpp takes the first to slide. */
    uint64_t shared = options ? gguf_arch_count(metadata, "attention.shared_kv_layers", 0, 0) : 0;
    if (*count < 2 || shared > *count - 2)
        return types;
    for (size_t i = *count - shared; i < *count; i++) {
        types[i].kv_block = *count - shared - (types[i].window ? 2 : 1);
        types[types[i].kv_block].shares_kv = true;
    }
    return types;
}
