/* The part of a layout that decides which tensors share a file, and how large each file is. */
#include "plan/layout/steps.h"

static void add_shard(Layout *layout, size_t first, size_t end)
{
    Shard shard = {.first = first, .end = end};
    g_array_append_val(layout->shards, shard);
}

/* A tensor that passes the limit has a shard to itself. */
static void cut_by_size(Layout *layout, uint64_t limit)
{
    for (size_t first = 0, end = 0; first < layout->count; first = end) {
        uint64_t data = 0;
        while (end < layout->count && (data == 0 || data + layout->tensors[end].bytes <= limit))
            data += layout->tensors[end++].bytes;
        add_shard(layout, first, end);
    }
}

/* Each shard comes as near as it can to its share of what is left, and leaves every later shard
 * a tensor.
 */
static void cut_evenly(Layout *layout, size_t count)
{
    uint64_t left = 0;
    for (size_t i = 0; i < layout->count; i++)
        left += layout->tensors[i].bytes;
    for (size_t first = 0, end = 0; count > 0; count--, first = end) {
        uint64_t data = layout->tensors[end++].bytes;
        while (end + count <= layout->count &&
               (count == 1 || data + layout->tensors[end].bytes / 2 < left / count))
            data += layout->tensors[end++].bytes;
        add_shard(layout, first, end);
        left -= data;
    }
}

bool layout_can_split(const Layout *layout)
{
    return !layout->one_file || layout_container(layout)->self_indexed;
}

bool cut_into_shards(Layout *layout, GError **error)
{
    const Plan *plan = layout->plan;
    bool splits = layout_can_split(layout);
    const char *size = splits ? plan_text(plan, OPTION_SPLIT_SIZE) : NULL;
    unsigned count = splits ? plan_shards(plan) : 0;
    if (count > layout->count)
        return status_fail(error, "%s has %zu tensor%s, too few for %u shards; ask for fewer",
                           layout->catalog->model->path, layout->count, text_plural(layout->count),
                           count) ||
               plan_cite(plan, OPTION_SHARDS, error);
    uint64_t limit = UINT64_MAX;
    if (size || !layout->one_file)
        text_parse_bytes(size ? size : DEFAULT_SPLIT_SIZE, &limit);
    if (count > 0 && !size)
        cut_evenly(layout, count);
    else
        cut_by_size(layout, limit);
    return layout->shards->len <= MAX_SHARDS ||
           status_fail(error, "shards of %s would be %u, past the limit of %d; raise --split-size",
                       text_bytes(limit).text, layout->shards->len, MAX_SHARDS);
}

void size_shards(Layout *layout)
{
    const Catalog *catalog = layout->catalog;
    for (guint number = 0; number < layout->shards->len; number++) {
        Shard *shard = &g_array_index(layout->shards, Shard, number);
        HeaderTotals totals = {0};
        for (size_t i = shard->first; i < shard->end; i++) {
            const StorageForm *form = layout->tensors[i].form;
            size_t parts = form->storage.parts.count;
            totals.entries += parts;
            totals.entry_bytes += form->entry_bytes + parts * catalog->name_bytes[i];
            totals.data_bytes += form->padded_bytes;
        }
        g_autoptr(GgufMetadata) keys = layout_shard_metadata(layout, number);
        HeaderMetadata metadata = {keys, catalog->export->notes};
        shard->data_start = layout_container(layout)->data_start(metadata, totals);
        shard->bytes = shard->data_start + totals.data_bytes;
        layout->bytes += shard->bytes;
    }
}

bool check_shards(const Layout *layout, GError **error)
{
    unsigned stated = plan_shards(layout->plan), count = layout->shards->len;
    return stated == 0 || stated == count || !layout_can_split(layout) ||
           layout_is_provisional(layout) ||
           status_usage(error,
                        "--split-size %s makes %u shard%s, and not %u; ask for %u, or drop "
                        "--split-size to have %u even ones",
                        plan_text(layout->plan, OPTION_SPLIT_SIZE), count, text_plural(count),
                        stated, count, stated) ||
           plan_cite(layout->plan, OPTION_SHARDS, error);
}

bool layout_numbers_shards(const Layout *layout)
{
    return layout->shards->len > 1 ||
           (layout_container(layout)->self_indexed && plan_shards(layout->plan) > 0);
}
