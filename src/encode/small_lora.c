#include "encode/small_lora.h"

#include "base/integers.h"
#include "encode/round_trip.h"
#include "model/lora/merged.h"
#include "quant/codec.h"
#include "quant/on_grid/small_delta.h"

bool small_lora_find(TensorEncoding *encoding, Encoder *encoder, GError **error)
{
    const Type *type = encoding->storage.type;
    GridSample *grid = &encoding->grid;
    *grid = (GridSample){0};
    if (encoder->export->model->merged_factors->len == 0 || encoding->tensor->codes ||
        !type_can_plan(type) ||
        encoder_recall(encoder, encoder->grids, encoding->tensor, type, grid, sizeof *grid))
        return true;
    if (!grid_sample(encoding->tensor, &encoding->storage, grid, error))
        return false;
    encoder_remember(encoder, encoder->grids, encoding->tensor, type, grid, sizeof *grid);
    return true;
}

bool small_lora_read_observed(const TensorEncoding *encoding, const View *view, Slice slice,
                              float *weights, GError **error)
{
    ViewRead *read = encoding->grid.stays_on_grid ? view_read_unmerged : view_read;
    return read(view, slice.first_row, slice.rows, weights, error);
}

/* Sets `change` for some weights, and returns the memory that its base lies in; NULL on failure.
 * Old weights that the encoder could not take, and that a LoRA has replaced, count as unchanged. */
static float *read_change(const TensorEncoding *encoding, const float *merged, uint64_t first,
                          size_t count, WeightDelta *change, GError **error)
{
    const View *view = encoder_view(encoding->tensor, encoding->storage.type);
    size_t lead = first % view->columns, rows = divide_up(lead + count, view->columns);
    g_autofree float *base = g_new(float, rows * view->columns);
    if (!view_read_unmerged(view, first / view->columns, rows, base, error))
        return NULL;
    *change = (WeightDelta){base + lead, merged, first, count, encoding->grid.typical_error};
    if (!(codec_peak(change->base, count) <= round_trip_largest(&encoding->storage)))
        change->base = merged;
    return g_steal_pointer(&base);
}

bool small_lora_correct_blocks(const TensorEncoding *encoding, Slice slice, Scratch *scratch,
                               GError **error)
{
    if (!encoding->grid.on_grid)
        return true;
    size_t columns = encoding->tensor->view->columns;
    WeightDelta change;
    g_autofree float *base = read_change(encoding, scratch->weights, slice.first_row * columns,
                                         slice.rows * columns, &change, error);
    if (base)
        small_delta_blocks(encoding->storage.type, encoding->shared, &change, columns,
                           scratch->blocks);
    return base != NULL;
}

bool small_lora_encode_span(const TensorEncoding *encoding, const float *weights,
                            QuantizedSpan *span, GError **error)
{
    if (!encoding->grid.on_grid) {
        scheme_encode(&encoding->storage.scheme, weights, span);
        return true;
    }
    WeightDelta change;
    g_autofree float *base =
        read_change(encoding, weights, span->first, span->count, &change, error);
    if (base)
        small_delta_span(&encoding->storage.scheme, &change, span);
    return base != NULL;
}
