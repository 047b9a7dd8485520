#include "measure/encoding.h"

#include "codec/codec.h"

#include <inttypes.h>
#include <math.h>

bool encoding_is_lossless(const View *view, const Type *type)
{
    return type == view->type ||
           (type == type_get(TYPE_F32) && view->type->block_bytes <= 4 * view->type->block_length);
}

static char *describe_position(const Shape *shape, uint64_t element)
{
    GString *position = g_string_new("]");
    for (unsigned i = shape->rank; i-- > 0; element /= shape->dims[i])
        g_string_prepend(position,
                         text_short("%s%" PRIu64, i ? ", " : "", element % shape->dims[i]).text);
    return g_string_free(g_string_prepend_c(position, '['), FALSE);
}

bool encoding_refuse_not_finite(const Model *model, const char *name, const View *view,
                                GError **error)
{
    /* People look for the value in the source, whose rows may lie in another order. */
    const Tensor *source = model_find(model, name);
    if (source)
        view = source->view;

    uint64_t count = 0, first = 0;
    for (uint64_t number = 0; number < slice_count(view); number++) {
        Slice slice = slice_at(view, number);
        g_autofree float *weights = g_new(float, slice.rows * view->columns);
        if (!view_read(view, slice.first_row, slice.rows, weights, error))
            return false;
        for (size_t i = 0; i < slice.rows * view->columns; i++)
            if (!isfinite(weights[i]) && count++ == 0)
                first = slice.first_row * view->columns + i;
    }
    g_autofree char *position = describe_position(&view->shape, first);
    status_set(error, STATUS_DAMAGED,
               "%s: %s holds %" PRIu64 " NaN or infinite value%s, the first at %s; the "
               "model is damaged, so download or export it again",
               view->input ? view->input->path : model->path, name, count, text_plural(count),
               position);
    return false;
}

static bool check_range(const Encoding *encoding, const float *weights, size_t count, bool copied,
                        GError **error)
{
    const ExportTensor *tensor = encoding->tensor;
    float peak = codec_peak(weights, count);
    if (!isfinite(peak))
        return encoding_refuse_not_finite(encoding->model, tensor->source_name, tensor->view,
                                          error);
    if (copied || peak <= encoding->type->largest)
        return true;
    return status_fail(error,
                       "%s: %s holds a weight of %g, and %s holds at most %g; give that tensor "
                       "BF16 or F32 with --set, or --exclude it",
                       encoding->model->path, tensor->source_name, (double)peak,
                       encoding->type->name, (double)encoding->type->largest);
}

static bool encode(const Encoding *encoding, Slice slice, Scratch *scratch, GError **error)
{
    const View *view = encoding->tensor->view;
    const ImatrixEntry *entry = NULL;
    if (encoding->imatrix && encoding->type->kind == TYPE_KIND_QUANTIZED)
        entry = imatrix_find(encoding->imatrix, encoding->tensor->name);
    if (!entry) {
        codec_encode(encoding->type, scratch->weights, slice.rows, view->columns, NULL,
                     scratch->blocks);
        return true;
    }

    /* Each expert of a stack has its own importance. */
    uint64_t expert_rows = view->rows / (entry->length / view->columns);
    for (size_t done = 0, rows; done < slice.rows; done += rows) {
        uint64_t row = slice.first_row + done;
        rows = MIN(slice.rows - done, expert_rows - row % expert_rows);
        if (!imatrix_read(encoding->imatrix, entry, row / expert_rows, view->columns,
                          scratch->importance, error))
            return false;
        codec_encode(encoding->type, scratch->weights + done * view->columns, rows, view->columns,
                     scratch->importance,
                     (char *)scratch->blocks + type_bytes(encoding->type, done * view->columns));
    }
    return true;
}

bool encoding_run(const Encoding *encoding, Slice slice, Scratch *scratch, Stats *stats,
                  GError **error)
{
    const View *view = encoding->tensor->view;
    const Type *type = encoding->type;
    size_t count = slice.rows * view->columns;
    scratch_reserve(scratch, count);

    bool copied = type == view->type && view->input;
    if (copied) {
        if (!view_read_stored(view, slice.first_row, slice.rows, scratch->blocks, error))
            return false;
        if (!type_can_decode(type))
            return true;
        codec_decode(type, scratch->blocks, count, scratch->weights);
    } else if (!view_read(view, slice.first_row, slice.rows, scratch->weights, error)) {
        return false;
    }
    if (!check_range(encoding, scratch->weights, count, copied, error) ||
        (!copied && !encode(encoding, slice, scratch, error)))
        return false;

    if (stats) {
        codec_decode(type, scratch->blocks, count, scratch->decoded);
        stats_add(stats, scratch->weights, scratch->decoded, slice.rows, view->columns);
    }
    return true;
}
