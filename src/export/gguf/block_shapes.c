#include "export/gguf/block_shapes.h"

#include "base/json.h"

typedef struct {
    const GgufMetadata *metadata;
    const char *architecture;
    const json_t *manners;
    size_t stored; /* blocks, with a multi-token head's */
} Source;

static size_t setting(const Source *source, const char *name, size_t absent)
{
    g_autofree char *key = g_strjoin(".", source->architecture, name, NULL);
    uint64_t count = gguf_get_count(source->metadata, key, absent);
    return MIN(count, UINT32_MAX);
}

static void *list_of(const Source *source, const char *name, GgufValueType type)
{
    g_autofree char *key = g_strjoin(".", source->architecture, name, NULL);
    return gguf_get_numbers(source->metadata, key, type, source->stored);
}

/* A new array with a setting for each block; a file may hold one for all. */
static uint32_t *settings(const Source *source, const char *name, size_t absent)
{
    uint32_t *counts = list_of(source, name, GGUF_U32);
    if (counts || (counts = list_of(source, name, GGUF_I32)))
        return counts;
    uint32_t shared = (uint32_t)setting(source, name, absent);
    counts = g_new0(uint32_t, source->stored);
    for (size_t i = 0; i < source->stored; i++)
        counts[i] = shared;
    return counts;
}

/* The last block of each period sees everything. With a period of 0, none does. */
static bool ends_period(size_t block, size_t period)
{
    return period > 0 && (block + 1) % period == 0;
}

static void read_attention(const Source *source, BlockShape *shapes, size_t count)
{
    g_autofree uint32_t *heads = settings(source, "attention.head_count", 0);
    g_autofree uint32_t *kv_heads = settings(source, "attention.head_count_kv", heads[0]);
    size_t usual = setting(source, "embedding_length", 0) / MAX(heads[0], 1);
    size_t key_width = setting(source, "attention.key_length", usual);
    size_t value_width = setting(source, "attention.value_length", usual);
    for (size_t i = 0; i < count; i++)
        shapes[i] = (BlockShape){.heads = heads[i],
                                 .kv_heads = kv_heads[i],
                                 .head_width = key_width,
                                 .value_width = value_width};
}

static void read_windows(const Source *source, BlockShape *shapes, size_t count)
{
    static const char pattern[] = "attention.sliding_window_pattern";
    const json_t *usual = json_object_get(source->manners, "window_period");
    if (!usual)
        return;
    g_autofree uint8_t *listed = list_of(source, pattern, GGUF_BOOL);
    size_t period = setting(source, pattern, (size_t)json_integer_value(usual));
    BlockShape sliding = {
        .window = setting(source, "attention.sliding_window", 0),
        .head_width = setting(source, "attention.key_length_swa", shapes->head_width),
        .value_width = setting(source, "attention.value_length_swa", shapes->value_width)};
    for (size_t i = 0; i < count; i++) {
        if (listed ? !listed[i] : ends_period(i, period))
            continue;
        shapes[i].window = sliding.window;
        shapes[i].head_width = sliding.head_width;
        shapes[i].value_width = sliding.value_width;
    }
}

static void read_recurrence(const Source *source, BlockShape *shapes, size_t count)
{
    const json_t *usual = json_object_get(source->manners, "attention_period");
    size_t period = setting(source, "full_attention_interval", (size_t)json_integer_value(usual));
    size_t width = setting(source, "ssm.state_size", 0);
    BlockShape recurrent = {.recurrent = true,
                            .heads = setting(source, "ssm.time_step_rank", 0),
                            .kv_heads = setting(source, "ssm.group_count", 0),
                            .head_width = width,
                            .value_width = width,
                            .convolution = setting(source, "ssm.conv_kernel", 0)};
    for (size_t i = 0; usual && i < count; i++)
        if (!ends_period(i, period))
            shapes[i] = recurrent;
}

/* Of the last two blocks that have keys of their own, llama.cpp takes the first to slide. */
static void read_sharing(const Source *source, BlockShape *shapes, size_t count)
{
    size_t shared = source->manners ? setting(source, "attention.shared_kv_layers", 0) : 0;
    if (shared + 2 > count)
        return;
    for (size_t i = count - shared; i < count; i++) {
        shapes[i].borrows = true;
        shapes[i].lender = count - shared - (shapes[i].window ? 2 : 1);
        shapes[shapes[i].lender].lends = true;
    }
}

static void read_feed_widths(const Source *source, BlockShape *shapes, size_t count)
{
    const char *key = source->manners && setting(source, "expert_count", 0) > 0
                          ? member_text(source->manners, "beside_experts")
                          : "feed_forward_length";
    g_autofree uint32_t *widths = key ? settings(source, key, 0) : NULL;
    for (size_t i = 0; widths && i < count; i++)
        shapes[i].feed_width = widths[i];
}

BlockShape *block_shapes_read(const GgufMetadata *metadata, const char *architecture,
                              const json_t *manners, size_t *count)
{
    Source source = {metadata, architecture, manners, *count};
    size_t in_head = manners ? setting(&source, "nextn_predict_layers", 0) : 0;
    *count -= in_head < *count ? in_head : 0;
    BlockShape *shapes = g_new0(BlockShape, *count);
    read_attention(&source, shapes, *count);
    read_windows(&source, shapes, *count);
    read_recurrence(&source, shapes, *count);
    read_sharing(&source, shapes, *count);
    read_feed_widths(&source, shapes, *count);
    return shapes;
}
