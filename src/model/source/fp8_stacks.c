#include "model/source/fp8_stacks.h"

#include "base/integers.h"

typedef struct {
    View view;
    const View *codes, *scales;
    uint64_t height, width; /* of a block; those at an expert's edges may be smaller */
} Fp8StackView;

static bool read_scaled(const View *view, uint64_t first_row, size_t rows, float *weights,
                        GError **error)
{
    const Fp8StackView *self = (const Fp8StackView *)view;
    uint64_t expert_rows = view->shape.dims[1], loaded = UINT64_MAX;
    g_autofree float *scales = g_new0(float, self->scales->columns);
    if (!view_read(self->codes, first_row, rows, weights, error))
        return false;
    for (uint64_t row = first_row; row < first_row + rows; row++, weights += view->columns) {
        uint64_t band =
            row / expert_rows * self->scales->shape.dims[1] + row % expert_rows / self->height;
        if (band != loaded && !view_read(self->scales, band, 1, scales, error))
            return false;
        loaded = band;
        for (size_t block = 0, i = 0; i < view->columns; block++)
            for (size_t end = MIN(view->columns, i + self->width); i < end; i++)
                weights[i] *= scales[block];
    }
    return true;
}

static const View *stored_view(Model *model, PartTable *table, const StoredPart *part)
{
    View *view = view_new_stored(part->input, &part->tensor);
    g_ptr_array_add(model->owned, view);
    g_hash_table_remove(table->by_name, part->tensor.name);
    return view;
}

/* Without a size in config.json, an expert is one block. */
static uint64_t block_side(const json_t *settings, const Shape *shape, unsigned axis)
{
    json_int_t side =
        json_integer_value(json_array_get(json_object_get(settings, "weight_block_size"), axis));
    return side > 0 ? MIN((uint64_t)side, shape->dims[1 + axis]) : shape->dims[1 + axis];
}

static bool add_stack(Model *model, PartTable *table, const json_t *settings,
                      const StoredPart *codes, const StoredPart *scales, GError **error)
{
    const Shape *shape = &codes->tensor.shape;
    uint64_t height = block_side(settings, shape, 0), width = block_side(settings, shape, 1);
    Shape grid = {
        3, {shape->dims[0], divide_up(shape->dims[1], height), divide_up(shape->dims[2], width)}};
    if (scales->tensor.type->kind != TYPE_KIND_FLOAT || !shape_equal(&scales->tensor.shape, &grid))
        return status_fail(
            error,
            "%s: %s is %s of %s, where weight_block_size in config.json calls for %s "
            "of F32, F16 or BF16; correct config.json, or start from the model in one "
            "of those types",
            table->path, scales->tensor.name, shape_text(&scales->tensor.shape).text,
            scales->tensor.type->name, shape_text(&grid).text);
    Fp8StackView *self = g_new(Fp8StackView, 1);
    *self = (Fp8StackView){.codes = stored_view(model, table, codes),
                           .scales = stored_view(model, table, scales),
                           .height = height,
                           .width = width};
    view_init(&self->view, read_scaled, shape, type_get(TYPE_F32));
    self->view.stored_type = type_get(TYPE_FP8);
    self->view.stored_bytes = view_stored_bytes(self->codes) + view_stored_bytes(self->scales);
    /* A static scheme's scales of the inputs say nothing of the weights. */
    const StoredPart *of_inputs =
        part_table_find(table, codes->tensor.name, "_activation_scale", PART_APPENDS);
    if (of_inputs)
        g_hash_table_remove(table->by_name, of_inputs->tensor.name);
    model_add_tensor(model, codes->tensor.name, &self->view);
    return true;
}

static bool is_fp8_stack(const StoredTensor *tensor)
{
    return tensor->shape.rank == 3 && shape_elements(&tensor->shape) > 0 &&
           tensor->type->kind == TYPE_KIND_QUANTIZED && type_can_decode(tensor->type);
}

bool fp8_stacks_add(Model *model, PartTable *table, GError **error)
{
    const json_t *settings = format_config_section(model->config, "fp8");
    for (guint i = 0; settings && i < table->parts->len; i++) {
        const StoredPart *codes = table->parts->pdata[i];
        const StoredPart *scales =
            is_fp8_stack(&codes->tensor)
                ? part_table_find(table, codes->tensor.name, "_scale_inv", PART_APPENDS)
                : NULL;
        if (scales && !add_stack(model, table, settings, codes, scales, error))
            return false;
    }
    return true;
}
