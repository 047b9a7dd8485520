#include "model/source/quantized_layers.h"

#include "model/dialects.h"
#include "model/layer_roles.h"
#include "model/source/dequantized_view.h"
#include "model/source/fp8_stacks.h"
#include "model/source/prequantized.h"
#include "model/transforms.h"

#include <inttypes.h>

static bool recognise_layers(Model *model, PartTable *table, GError **error)
{
    /* Layers that describe themselves go first: config.json may be left over from another tool. */
    for (int needs_config = 0; needs_config <= 1; needs_config++) {
        for (FormatId id = 0; id < FORMAT_COUNT; id++) {
            const Format *format = format_get(id);
            if (format->find_layers && format->needs_config == needs_config &&
                !format->find_layers(table, model->config, model->layers, error))
                return false;
        }
    }
    return true;
}

/* bitsandbytes holds every layer as [outputs, inputs], whatever the model does. */
static void mark_transposed(Model *model)
{
    g_autoptr(LayerRoles) roles = layer_roles_new(model->config, &format_bitsandbytes);
    for (guint i = 0; i < model->layers->len; i++) {
        StoredLayer *layer = model->layers->pdata[i];
        if (layer->format == &format_bitsandbytes)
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
    uint64_t together = MIN(layer->span_unit, shape_elements(shape));
    if (together > DEQUANTIZE_MAX_UNIT)
        return status_fail(error,
                           "%s: the quantized layer %s codes %" PRIu64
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

/* Diffusion models, whose config.json names a class, are often simply cast to FP8. */
static bool fp8_needs_scales(const json_t *config)
{
    return config && !json_object_get(config, "_class_name");
}

bool quantized_layers_add_all(Model *model, PartTable *table, GError **error)
{
    if (g_hash_table_size(table->by_name) < table->parts->len) {
        /* A name comes twice, which model_finish reports. */
        add_plain_tensors(model, table, true);
        return true;
    }
    if (!fp8_stacks_add(model, table, error) || !recognise_layers(model, table, error) ||
        !check_config(model, table, error) ||
        !prequantized_check_tensors(table, fp8_needs_scales(model->config), error))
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
    return dialects_undo(model, error);
}
