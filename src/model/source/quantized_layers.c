/* Turns a safetensors source's tensors into the model's. The parts of each quantized layer become
 * the one weight that they encode. */
#include "model/source/source.h"

#include "base/integers.h"
#include "formats/format.h"
#include "model/dialects.h"
#include "model/layer_roles.h"
#include "model/source/fp8_blocks.h"
#include "model/source/prequantized.h"
#include "model/views/transforms.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

/* Layers that are packed in longer units are refused, since a thread holds a whole unit's codes. */
enum { DEQUANTIZE_MAX_UNIT = 1 << 26 };

/* How many codes are unpacked at once, unless the layer is packed in longer units. */
enum { PIECE = 1 << 17 };

typedef struct {
    View view;
    const StoredLayer *layer;
    uint64_t serial; /* unlike an address, never used again */
} DequantizedView;

typedef struct {
    uint64_t serial; /* 0 while it holds nothing */
    SpanBuffer store;
    QuantizedSpan span;
    uint32_t *groups; /* see stored_layer_read_groups */
} UnpackedSpan;

/* The spans that a thread unpacked last. A packing unit can be far longer than a read, and the next
 * read usually wants more of it. There are two, since a comparison reads two layers in turn. */
typedef struct {
    UnpackedSpan newer, older;
} RecentSpans;

static void recent_free(void *data)
{
    RecentSpans *recent = data;
    span_buffer_clear(&recent->newer.store);
    span_buffer_clear(&recent->older.store);
    g_free(recent->newer.groups);
    g_free(recent->older.groups);
    g_free(recent);
}

/* The thread's span for the view with this serial number, or else its older span, to be reused. */
static UnpackedSpan *recent_span(uint64_t serial)
{
    static GPrivate key = G_PRIVATE_INIT(recent_free);
    if (!g_private_get(&key))
        g_private_set(&key, g_new0(RecentSpans, 1));
    RecentSpans *recent = g_private_get(&key);
    if (recent->newer.serial != serial)
        *recent = (RecentSpans){recent->older, recent->newer};
    return &recent->newer;
}

/* A span that holds weight `first`, and perhaps more of those before `end`. */
static const UnpackedSpan *unpacked(const DequantizedView *self, uint64_t first, uint64_t end,
                                    GError **error)
{
    UnpackedSpan *recent = recent_span(self->serial);
    QuantizedSpan *span = &recent->span;
    if (recent->serial == self->serial && first >= span->first && first < span->first + span->count)
        return recent;

    const StoredLayer *layer = self->layer;
    uint64_t start = first - first % layer->span_unit;
    uint64_t last = MIN(end, first + PIECE) - 1;
    uint64_t stop =
        MIN(last - last % layer->span_unit + layer->span_unit, shape_elements(&layer->shape));
    bool has_groups = recent->serial == self->serial;
    recent->serial = 0;
    if (!has_groups) {
        g_free(recent->groups);
        if (!stored_layer_read_groups(layer, &recent->groups, error))
            return NULL;
    }
    *span = span_in_buffer(&recent->store, &layer->scheme, self->view.columns, start, stop - start);
    span->shared = layer->shared;
    if (!layer->format->unpack(layer, span, error))
        return NULL;
    recent->serial = self->serial;
    return recent;
}

/* Decodes at most `wanted` weights after the span's first `skipped`, and returns how many. */
static size_t decode_some(const QuantScheme *scheme, const QuantizedSpan *span, size_t skipped,
                          size_t wanted, float *weights)
{
    size_t unit = scheme_span_unit(scheme, span->columns);
    size_t lead = skipped % unit, left = span->count - skipped;
    size_t whole = wanted >= left ? left : wanted - wanted % unit;
    if (lead == 0 && whole > 0) {
        QuantizedSpan part = span_part(span, scheme, skipped, whole);
        scheme_decode(scheme, &part, weights);
        return whole;
    }
    QuantizedSpan part = span_part(span, scheme, skipped - lead, MIN(unit, lead + left));
    g_autofree float *all = g_new(float, part.count);
    scheme_decode(scheme, &part, all);
    size_t count = MIN(wanted, part.count - lead);
    memcpy(weights, all + lead, count * sizeof *weights);
    return count;
}

/* Decodes a row of integers in activation order, where a group's inputs lie anywhere in the row. */
static void decode_scattered(const QuantScheme *scheme, const UnpackedSpan *recent, size_t skipped,
                             float *weights)
{
    QuantizedSpan row = span_part(&recent->span, scheme, skipped, recent->span.columns);
    float middle = (float)(1U << (scheme->bits - 1));
    for (size_t i = 0; i < row.columns; i++) {
        uint32_t group = recent->groups[i];
        float zero = scheme->levels == LEVELS_ZERO_POINT ? row.offsets[group] : middle;
        weights[i] = ((float)row.codes[i] - zero) * row.scales[group];
    }
}

static bool read_dequantized(const View *view, uint64_t first_row, size_t rows, float *weights,
                             GError **error)
{
    const DequantizedView *self = (const DequantizedView *)view;
    uint64_t first = first_row * view->columns, end = first + rows * view->columns;
    for (uint64_t at = first; at < end;) {
        const UnpackedSpan *recent = unpacked(self, at, end, error);
        if (!recent)
            return false;
        const QuantScheme *scheme = &self->layer->scheme;
        size_t skipped = at - recent->span.first;
        if (recent->groups) {
            decode_scattered(scheme, recent, skipped, weights + (at - first));
            at += view->columns;
        } else {
            at += decode_some(scheme, &recent->span, skipped, end - at, weights + (at - first));
        }
    }
    return true;
}

/* The layer's weights, [outputs, inputs], in F32. The view borrows the layer. */
static View *view_new_dequantized(const StoredLayer *layer)
{
    static _Atomic uint64_t views_made;
    DequantizedView *self = g_new(DequantizedView, 1);
    view_init(&self->view, read_dequantized, &layer->shape, type_get(TYPE_F32));
    self->view.stored_type = layer->scheme.type;
    self->view.layer = layer;
    self->layer = layer;
    self->serial = atomic_fetch_add(&views_made, 1) + 1;
    return &self->view;
}

/* A table that is stored in shards, X.shard_0.weight and on, may have one FP8 scale for them all.
 * Each shard gets that as its own, and is then a layer like any other. */
static void share_scales_among_shards(PartTable *table)
{
    static const char tail[] = ".weight_scale";
    for (guint i = 0, count = table->parts->len; i < count; i++) {
        const StoredPart *scale = table->parts->pdata[i];
        StoredTensor copy = scale->tensor;
        if (!g_str_has_suffix(copy.name, tail) || shape_elements(&copy.shape) != 1)
            continue;
        g_autofree char *module = g_strndup(copy.name, strlen(copy.name) - strlen(tail));
        for (unsigned number = 0;; number++) {
            g_autofree char *shard = g_strdup_printf("%s.shard_%u", module, number);
            if (!part_table_find(table, shard, ".weight", PART_APPENDS) ||
                part_table_find(table, shard, tail, PART_APPENDS))
                break;
            g_autofree char *name = g_strconcat(shard, tail, NULL);
            copy.name = name;
            part_table_add(table, scale->input, &copy);
            g_hash_table_remove(table->by_name, scale->tensor.name);
        }
    }
}

static bool recognise_layers(Model *model, PartTable *table, GError **error)
{
    /* Layers that describe themselves go first: config.json may be left over from another tool. */
    for (int needs_config = 0; needs_config <= 1; needs_config++) {
        for (const Format *const *row = format_all(); *row; row++) {
            const Format *format = *row;
            if (format->find_layers && format->needs_config == needs_config &&
                !format->find_layers(table, model->config, model->layers, error))
                return false;
        }
    }
    for (const Format *const *row = format_sources_only(); *row; row++)
        if (!(*row)->find_layers(table, model->config, model->layers, error))
            return false;
    return true;
}

/* Finds the layers that the model holds as [inputs, outputs], where their format does not say. */
static void mark_transposed(Model *model)
{
    g_autoptr(LayerRoles) roles = NULL;
    for (guint i = 0; i < model->layers->len; i++) {
        StoredLayer *layer = model->layers->pdata[i];
        if (!layer->format->untransposes)
            continue;
        if (!roles)
            roles = layer_roles_new(model->config, layer->format);
        layer->transposed = layer_role(roles, layer->name)->kind == LAYER_TRANSPOSED &&
                            layer->shape.dims[0] <= VIEW_MAX_COLUMNS;
    }
}

static bool check_size(const Model *model, const StoredLayer *layer, GError **error)
{
    const Shape *shape = &layer->shape;
    if (!shape_is_sane(shape) || shape_elements(shape) == 0 ||
        shape_columns(shape) > VIEW_MAX_COLUMNS)
        return status_fail(error,
                           "%s: the quantized layer %s has the shape %s, which is empty or has "
                           "rows past the limit of %d; start from the model in F32, F16 or BF16",
                           model->path, layer->name, shape_text(shape).text, VIEW_MAX_COLUMNS);
    if (shape->rank == 3 && shape->dims[1] > VIEW_MAX_COLUMNS)
        return status_fail(error,
                           "%s: the quantized stack %s has the shape %s, past the limit of %d "
                           "outputs; check the file",
                           model->path, layer->name, shape_text(shape).text, VIEW_MAX_COLUMNS);
    uint64_t together = MIN(layer->span_unit, shape_elements(shape));
    if (together > DEQUANTIZE_MAX_UNIT)
        return status_fail(error,
                           "%s: the quantized layer %s packs %" PRIu64
                           " weights together, past the limit of %d; start from the model in F32, "
                           "F16 or BF16",
                           model->path, layer->name, together, DEQUANTIZE_MAX_UNIT);
    return true;
}

static bool add_layer(Model *model, const StoredLayer *layer, GError **error)
{
    if (!check_size(model, layer, error))
        return false;
    View *view = view_new_dequantized(layer);
    if (layer->transposed) {
        g_ptr_array_add(model->owned, view);
        view = view_new_transposed(view);
    }
    view->layer = layer;
    model_add_tensor(model, layer->name, view);
    model->format = layer->format;
    return true;
}

static void add_plain_tensors(Model *model, const PartTable *table, bool all)
{
    for (guint i = 0; i < table->parts->len; i++) {
        const StoredPart *part = table->parts->pdata[i];
        if (all || g_hash_table_contains(table->by_name, part->tensor.name))
            model_add_tensor(model, part->tensor.name, view_new_stored(part->input, &part->tensor));
    }
}

static bool check_config(const Model *model, const PartTable *table, GError **error)
{
    if (!model->config || model->layers->len > 0 || model->tensor_count > 0)
        return true;
    g_autofree char *path = g_build_filename(model->folder, "config.json", NULL);
    return prequantized_check_config(path, model->config, table, error);
}

bool quantized_layers_add_all(Model *model, PartTable *table, GError **error)
{
    if (g_hash_table_size(table->by_name) < table->parts->len) {
        /* A name comes twice. Add everything, so that model_finish reports it. */
        add_plain_tensors(model, table, true);
        return true;
    }
    /* Diffusion models, whose config.json names a class, are often simply cast to FP8. */
    bool fp8_needs_scales = model->config && !json_object_get(model->config, "_class_name");
    share_scales_among_shards(table);
    if (!prequantized_complete_config(model, table, error) ||
        !fp8_blocks_add(model, table, error) || !recognise_layers(model, table, error) ||
        !check_config(model, table, error) ||
        !prequantized_check_tensors(table, fp8_needs_scales, error))
        return false;
    mark_transposed(model);
    bool is_quantized = model->layers->len > 0 || model->tensor_count > 0;
    model->quantizes_activations =
        is_quantized && prequantized_quantizes_activations(model->config);
    prequantized_strip_config(model->config);
    add_plain_tensors(model, table, g_hash_table_size(table->by_name) == table->parts->len);
    for (guint i = 0; i < model->layers->len; i++)
        if (!add_layer(model, model->layers->pdata[i], error))
            return false;
    if (!dialects_undo(model, error))
        return false;
    stale_sizes_correct(model);
    return true;
}
