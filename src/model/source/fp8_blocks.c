#include "model/source/fp8_blocks.h"

#include "base/integers.h"
#include "base/json.h"

#include <string.h>

#define KEYS ".k_proj.weight"
#define VALUES ".v_proj.weight"
#define SCALES "_scale_inv"

/*     W[g][i][j] = codes[g][i][j] * scales[g][i / height][j / width]
 *
 * The rows are in groups g: experts or heads. A band is `height` rows of a group, which share a row
 * of scales. A group may go on from `lead` rows of another tensor, which then holds the scales of
 * the band that the two share. */
typedef struct {
    View view;
    const View *codes, *scales, *lead_scales;
    uint64_t height, width; /* of a block; those at a group's edges may be smaller */
    uint64_t group_rows, lead;
} Fp8BlocksView;

static bool read_scaled(const View *view, uint64_t first_row, size_t rows, float *weights,
                        GError **error)
{
    const Fp8BlocksView *self = (const Fp8BlocksView *)view;
    uint64_t lead_bands = divide_up(self->lead, self->height), loaded = UINT64_MAX;
    uint64_t bands = divide_up(self->lead + self->group_rows, self->height);
    g_autofree float *scales = g_new0(float, self->scales->columns);
    if (!view_read(self->codes, first_row, rows, weights, error))
        return false;
    for (uint64_t row = first_row; row < first_row + rows; row++, weights += view->columns) {
        uint64_t group = row / self->group_rows;
        uint64_t band = (self->lead + row % self->group_rows) / self->height;
        const View *holder = band < lead_bands ? self->lead_scales : self->scales;
        uint64_t place = band < lead_bands ? group * lead_bands + band
                                           : group * (bands - lead_bands) + band - lead_bands;
        if (group * bands + band != loaded && !view_read(holder, place, 1, scales, error))
            return false;
        loaded = group * bands + band;
        for (size_t block = 0, i = 0; i < view->columns; block++)
            for (size_t end = MIN(view->columns, i + self->width); i < end; i++)
                weights[i] *= scales[block];
    }
    return true;
}

/* Takes a part out of the table, as a view that the model owns. */
static const View *stored_view(Model *model, PartTable *table, const StoredPart *part)
{
    View *view = view_new_stored(part->input, &part->tensor);
    g_ptr_array_add(model->owned, view);
    g_hash_table_remove(table->by_name, part->tensor.name);
    return view;
}

static void add_tensor(Model *model, PartTable *table, const StoredPart *codes,
                       Fp8BlocksView layout)
{
    Fp8BlocksView *self = g_memdup2(&layout, sizeof layout);
    self->codes = stored_view(model, table, codes);
    view_init(&self->view, read_scaled, &codes->tensor.shape, type_get(TYPE_F32));
    self->view.stored_type = type_get(TYPE_FP8);
    self->view.stored_bytes = view_stored_bytes(self->codes) + view_stored_bytes(self->scales);
    model_add_tensor(model, codes->tensor.name, &self->view);
}

/* A block's height (axis 0) or width (axis 1). Without weight_block_size, an expert is one
 * block. */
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
    add_tensor(model, table, codes,
               (Fp8BlocksView){.scales = stored_view(model, table, scales),
                               .height = height,
                               .width = width,
                               .group_rows = shape->dims[1]});
    /* Static activation scales are dropped, since they say nothing of the weights. */
    const StoredPart *of_inputs =
        part_table_find(table, codes->tensor.name, "_activation_scale", PART_APPENDS);
    if (of_inputs)
        g_hash_table_remove(table->by_name, of_inputs->tensor.name);
    return true;
}

/* A size from the config, or 0 if it is absent or no tensor could have it. */
static uint64_t size_from(const json_t *value)
{
    json_int_t size = json_integer_value(value);
    return size > 0 && size <= VIEW_MAX_COLUMNS ? (uint64_t)size : 0;
}

static bool holds_codes(const StoredPart *part, unsigned rank)
{
    const StoredTensor *tensor = &part->tensor;
    return tensor->shape.rank == rank && shape_elements(&tensor->shape) > 0 &&
           tensor->type->kind == TYPE_KIND_QUANTIZED && type_can_decode(tensor->type);
}

static bool holds_scales(const StoredPart *part, uint64_t rows, uint64_t columns)
{
    return part && part->tensor.type->kind == TYPE_KIND_FLOAT &&
           shape_equal(&part->tensor.shape, &(Shape){2, {rows, columns}});
}

/* MiMo-V2-Flash was quantized with each head's keys and values in one matrix, and then cut up. With
 * heads of 192 and 128 rows, and bands of 128:
 *
 *     rows      | keys 0-127 | keys 128-191, values 0-63 | values 64-127 |
 *     scales    | k_proj's   | k_proj's                  | v_proj's      |
 *
 * It shows in k_proj, which has more rows of scales than its own rows call for. */
static void add_keys_and_values(Model *model, PartTable *table, const json_t *settings,
                                const StoredPart *keys)
{
    const json_t *sides = json_object_get(settings, "weight_block_size");
    uint64_t height = size_from(json_array_get(sides, 0)),
             width = size_from(json_array_get(sides, 1));
    uint64_t key_dim = size_from(json_object_get(model->config, "head_dim"));
    uint64_t value_dim = size_from(json_object_get(model->config, "v_head_dim"));
    const uint64_t *dims = keys->tensor.shape.dims;
    if (!height || !width || !key_dim || !value_dim || dims[0] % key_dim != 0)
        return;
    uint64_t heads = dims[0] / key_dim, across = divide_up(dims[1], width);
    uint64_t key_bands = divide_up(key_dim, height);
    uint64_t value_bands = divide_up(key_dim + value_dim, height) - key_bands;

    const char *name = keys->tensor.name;
    g_autofree char *module = g_strndup(name, strlen(name) - strlen(KEYS));
    const StoredPart *values = part_table_find(table, module, VALUES, PART_APPENDS);
    const StoredPart *of_keys = part_table_find(table, module, KEYS SCALES, PART_APPENDS);
    const StoredPart *of_values = part_table_find(table, module, VALUES SCALES, PART_APPENDS);
    if (heads * key_bands == divide_up(dims[0], height) || !values || !holds_codes(values, 2) ||
        !shape_equal(&values->tensor.shape, &(Shape){2, {heads * value_dim, dims[1]}}) ||
        !holds_scales(of_keys, heads * key_bands, across) ||
        !holds_scales(of_values, heads * value_bands, across))
        return;
    const View *key_scales = stored_view(model, table, of_keys);
    add_tensor(model, table, keys,
               (Fp8BlocksView){
                   .scales = key_scales, .height = height, .width = width, .group_rows = key_dim});
    add_tensor(model, table, values,
               (Fp8BlocksView){.scales = stored_view(model, table, of_values),
                               .lead_scales = key_scales,
                               .height = height,
                               .width = width,
                               .group_rows = value_dim,
                               .lead = key_dim});
}

bool fp8_blocks_add(Model *model, PartTable *table, GError **error)
{
    const json_t *settings = format_config_section(model->config, "fp8");
    for (guint i = 0; settings && i < table->parts->len; i++) {
        const StoredPart *codes = table->parts->pdata[i];
        if (holds_codes(codes, 2) && g_str_has_suffix(codes->tensor.name, KEYS))
            add_keys_and_values(model, table, settings, codes);
        if (!holds_codes(codes, 3))
            continue;
        const StoredPart *scales = part_table_find(table, codes->tensor.name, SCALES, PART_APPENDS);
        if (scales && !add_stack(model, table, settings, codes, scales, error))
            return false;
    }
    return true;
}
