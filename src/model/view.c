#include "model/view.h"

#include "quant/codec.h"

/* Stored bytes are decoded in pieces that stay in the core's cache. */
enum { PIECE_BYTES = 64 << 10 };

void view_init(View *view, ViewRead *read, const Shape *shape, const Type *type)
{
    bool has_columns = shape->rank >= 2 && shape_columns(shape) > 0;
    size_t columns = has_columns ? shape_columns(shape) : type->block_length;
    *view = (View){.read = read,
                   .shape = *shape,
                   .rows = shape_elements(shape) / columns,
                   .columns = columns,
                   .type = type,
                   .stored_type = type};
}

uint64_t view_stored_bytes(const View *view)
{
    if (view->stored_bytes > 0)
        return view->stored_bytes;
    if (!view->layer)
        return type_bytes(view->stored_type, shape_elements(&view->shape));
    uint64_t bytes = 0;
    for (size_t i = 0; i < MAX_PARTS; i++)
        if (view->layer->parts[i].input)
            bytes += part_bytes(&view->layer->descriptions[i]);
    return bytes;
}

ViewRun view_trace(const View *view, uint64_t first, uint64_t count)
{
    ViewRun run = {view, first, count};
    while (run.view->locate) {
        ViewRun under = run.view->locate(run.view, run.first);
        run = (ViewRun){under.view, under.first, MIN(under.count, run.count)};
    }
    return run;
}

bool view_read_stored(const View *view, uint64_t first_row, size_t rows, void *bytes,
                      GError **error)
{
    if (view->read_stored)
        return view->read_stored(view, first_row, rows, bytes, error);
    uint64_t row_bytes = type_bytes(view->type, view->columns);
    return input_read(view->input, view->offset + first_row * row_bytes, bytes, rows * row_bytes,
                      error);
}

bool type_is_index(const Type *type)
{
    return g_str_equal(type->name, "I32") || g_str_equal(type->name, "I64");
}

bool view_read_indices(const View *view, uint64_t first_row, size_t rows, int64_t *indices,
                       GError **error)
{
    if (view->type->block_bytes == sizeof *indices)
        return view_read_stored(view, first_row, rows, indices, error);
    g_autofree int32_t *narrow = g_new(int32_t, rows * view->columns);
    if (!view_read_stored(view, first_row, rows, narrow, error))
        return false;
    for (size_t i = 0; i < rows * view->columns; i++)
        indices[i] = narrow[i];
    return true;
}

static bool read_indices_as_floats(const View *view, uint64_t first_row, size_t rows, float *values,
                                   GError **error)
{
    g_autofree int64_t *indices = g_new(int64_t, rows * view->columns);
    if (!view_read_indices(view, first_row, rows, indices, error))
        return false;
    for (size_t i = 0; i < rows * view->columns; i++)
        values[i] = (float)indices[i];
    return true;
}

static bool read_and_decode(const View *view, uint64_t first_row, size_t rows, float *weights,
                            GError **error)
{
    const Type *type = view->type;
    if (type == type_get(TYPE_F32))
        return view_read_stored(view, first_row, rows, weights, error);
    if (!type_can_decode(type))
        return status_fail(error,
                           "%s: tensors of type %s can be copied but not decoded; exclude them, or "
                           "start from the model in F32, F16 or BF16",
                           view->input->path, type->name);

    _Alignas(64) uint8_t piece[PIECE_BYTES];
    size_t piece_length = sizeof piece / type->block_bytes * type->block_length;
    size_t total = rows * view->columns;
    for (size_t done = 0; done < total; done += piece_length) {
        size_t length = MIN(piece_length, total - done);
        uint64_t offset = view->offset + type_bytes(type, first_row * view->columns + done);
        if (!input_read(view->input, offset, piece, type_bytes(type, length), error))
            return false;
        codec_decode(type, piece, length, weights + done);
    }
    return true;
}

View *view_new_stored(const Input *input, const StoredTensor *stored)
{
    View *view = g_new(View, 1);
    bool indexes = stored->type->kind == TYPE_KIND_OTHER && type_is_index(stored->type);
    view_init(view, indexes ? read_indices_as_floats : read_and_decode, &stored->shape,
              stored->type);
    view->input = input;
    view->offset = stored->offset;
    return view;
}
