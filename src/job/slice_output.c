#include "job/slice_output.h"

#include "container/header.h"
#include "model/side_scales.h"

/* A span has about this many weights, to make each write worth its system call: the second where
 * its rows are scattered over the file. */
enum { SPAN = 1 << 19, TALL_SPAN = 1 << 22 };

bool slice_output_copied(const StoredPart *parts, uint64_t rows, Slice slice,
                         const PartWriter *writer, GError **error)
{
    size_t written = 0;
    for (const StoredPart *part = parts; part < parts + MAX_PARTS; part++) {
        if (!part->input)
            continue;
        uint64_t size = stored_tensor_bytes(&part->tensor), per_row = size / rows + 1;
        uint64_t begin = MIN(slice.first_row * per_row, size);
        size_t length = MIN(slice.rows * per_row, size - begin);
        g_autofree void *bytes = g_malloc(length);
        if (!part_read(part, begin, bytes, length, error) ||
            !part_write(writer, written++, begin, bytes, length, error))
            return false;
    }
    return true;
}

/* The parts of GGUF's NVFP4 after its blocks. All experts of a stack get the one scale. */
static bool write_sides(const TensorEncoding *encoding, const PartWriter *writer, GError **error)
{
    const Parts *parts = &encoding->storage.parts;
    const SideScales *stored = side_scales_of(encoding->tensor->view);
    for (size_t part = 1; part < parts->count; part++) {
        size_t count = parts->parts[part].shape.dims[0];
        g_autofree float *values = g_new(float, count);
        for (size_t i = 0; i < count; i++)
            values[i] = encoding->shared.scale;
        if ((stored && !view_read(stored->sides[part - 1], 0, count, values, error)) ||
            !part_write(writer, part, 0, values, count * sizeof *values, error))
            return false;
    }
    return true;
}

static bool write_slice(const TensorEncoding *encoding, Slice slice, const Scratch *scratch,
                        const PartWriter *writer, GError **error)
{
    const TensorStorage *storage = &encoding->storage;
    const View *view = encoder_view(encoding->tensor, storage->type);
    if (storage->copied)
        return slice_output_copied(encoding->tensor->view->layer->parts,
                                   encoding->tensor->view->rows, slice, writer, error);
    if (storage->type->kind == TYPE_KIND_SCALED)
        return scratch->span.count == 0 ||
               encoding->encoder->target.format->pack(&storage->scheme, &view->shape,
                                                      &scratch->span, writer, error);
    uint64_t row_bytes = type_bytes(storage->type, view->columns);
    return part_write(writer, 0, slice.first_row * row_bytes, scratch->blocks,
                      slice.rows * row_bytes, error) &&
           (slice.first_row > 0 || write_sides(encoding, writer, error));
}

static void suit_spans_to_format(TensorEncoding *encoding)
{
    const TensorStorage *storage = &encoding->storage;
    if (storage->type->kind != TYPE_KIND_SCALED || storage->copied)
        return;
    size_t columns = encoder_view(encoding->tensor, storage->type)->columns;
    encoding->span_unit = parts_span_unit(&storage->parts, &storage->scheme, columns);
    encoding->span_unit *=
        MAX((storage->parts.scattered ? TALL_SPAN : SPAN) / encoding->span_unit, 1);
}

bool slice_output_encoded(TensorEncoding *encoding, Slice slice, Scratch *scratch,
                          ErrorStats *stats, const PartWriter *writer, GError **error)
{
    suit_spans_to_format(encoding);
    return encoding_run(encoding, slice, scratch, stats, error) &&
           write_slice(encoding, slice, scratch, writer, error);
}
