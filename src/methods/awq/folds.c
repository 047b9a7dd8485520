#include "methods/awq/folds.h"

#include "base/json.h"
#include "export/gguf/tensor_table.h"
#include "methods/awq/clipping.h"

/* A tensor with its columns multiplied by a vector, or some of its rows divided by one. */
typedef struct {
    View view;
    const View *source, *scales;
    size_t first_row;
    float offset; /* it is a value plus this that is divided */
} FoldedView;

static bool read_multiplied(const View *view, uint64_t first_row, size_t rows, float *weights,
                            GError **error)
{
    const FoldedView *self = (const FoldedView *)view;
    g_autofree float *scales = g_new(float, view->columns);
    if (!view_read(self->scales, 0, view->columns, scales, error) ||
        !view_read(self->source, first_row, rows, weights, error))
        return false;
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < view->columns; i++)
            weights[row * view->columns + i] *= scales[i];
    return true;
}

static bool read_divided(const View *view, uint64_t first_row, size_t rows, float *weights,
                         GError **error)
{
    const FoldedView *self = (const FoldedView *)view;
    if (!view_read(self->source, first_row, rows, weights, error))
        return false;
    uint64_t first = MAX(first_row, self->first_row);
    uint64_t end = MIN(first_row + rows, self->first_row + self->scales->rows);
    if (first >= end)
        return true;
    g_autofree float *scales = g_new(float, end - first);
    if (!view_read(self->scales, first - self->first_row, end - first, scales, error))
        return false;
    float *value = weights + (first - first_row) * view->columns;
    for (size_t row = 0; row < end - first; row++)
        for (size_t i = 0; i < view->columns; i++, value++)
            *value = (*value + self->offset) / scales[row] - self->offset;
    return true;
}

static void stack_view(Refinement *refinement, size_t tensor, ViewRead *read, FoldedView folded)
{
    const View **top = &refinement->export.tensors[tensor].view;
    FoldedView *self = g_memdup2(&folded, sizeof folded);
    self->source = *top;
    view_init(&self->view, read, &self->source->shape, type_get(TYPE_F32));
    self->view.stored_type = self->source->stored_type;
    *top = refinement_keep(refinement, &self->view);
}

/* The output must hold the tensor as the network does, but for the order of rows. */
static bool can_change(const Refinement *refinement, const ExportTensor *of_network)
{
    size_t tensor = refinement_tensor(refinement, of_network);
    return tensor != NO_TENSOR && !refinement_is_copied(refinement, tensor) &&
           shape_equal(&refinement->export.tensors[tensor].view->shape, &of_network->view->shape);
}

static bool can_fold(const Refinement *refinement, const AwqFold *fold)
{
    Parameter source = fold->source.node->parameter;
    for (size_t i = 0; i < fold->group->count; i++)
        if (!can_change(refinement, fold->group->linears[i]->parameter.weight))
            return false;
    if (!can_change(refinement, source.weight) ||
        (source.bias && !can_change(refinement, source.bias)))
        return false;
    /* Rows that share a scale would lose by being divided unequally. */
    const TensorStorage *storage =
        refinement_storage(refinement, refinement_tensor(refinement, source.weight));
    return awq_encoded_run(storage, source.weight->view->columns) > 0;
}

/* Gemma's norms multiply by 1 + gain. GGUF stores that sum, and the other formats the gain. */
static float norm_offset(const Refinement *refinement, const json_t *description,
                         const ExportTensor *norm)
{
    ShortText name = text_short("blk.N%s", gguf_split_block_name(norm->name, &(uint64_t){0}));
    const json_t *rule = json_object_get(json_object_get(description, "tensors"), name.text);
    bool adds_one = g_strcmp0(member_text(rule, "transform"), "add_one") == 0;
    return adds_one && !refinement->export.format->container->describes_model ? 1 : 0;
}

void awq_fold_start(AwqFold *fold, Refinement *refinement, const LinearGroup *group,
                    const json_t *description)
{
    *fold = (AwqFold){.group = group};
    for (size_t i = 0; group->kind == GROUP_DENSE && i < group->count; i++) {
        fold->tensors[i] = refinement_locate(refinement, group->linears[i], 0).tensor;
        fold->quantized |= refinement_is_quantized(refinement, fold->tensors[i]);
    }
    fold->scaled = fold->quantized && group_find_scale_source(group, &fold->source) &&
                   can_fold(refinement, fold);
    if (!fold->scaled)
        return;

    Parameter source = fold->source.node->parameter;
    fold->source_tensor = refinement_tensor(refinement, source.weight);
    fold->norm_offset = norm_offset(refinement, description, source.weight);
    fold->channel_scales = refinement_keep(
        refinement, calib_store_new_vector(refinement->store, fold->source.channels));
    fold->column_scales =
        refinement_keep(refinement, calib_store_new_vector(refinement->store, group->input->width));
    FoldedView divided = {.scales = fold->channel_scales, .first_row = fold->source.first_row};
    if (source.bias)
        stack_view(refinement, refinement_tensor(refinement, source.bias), read_divided, divided);
    divided.offset = fold->norm_offset;
    stack_view(refinement, fold->source_tensor, read_divided, divided);
    for (size_t i = 0; i < group->count; i++) {
        stack_view(refinement, fold->tensors[i], read_multiplied,
                   (FoldedView){.scales = fold->column_scales});
        refinement->input_divisors[fold->tensors[i]] = fold->column_scales;
    }
}
