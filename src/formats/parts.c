#include "formats/parts.h"

#include "base/input_limits.h"
#include "container/header.h"
#include "quant/codec.h"
#include "quant/scaled/bit_stream.h"

#include <string.h>

size_t parts_entry_bytes(const Parts *parts, const Container *container)
{
    size_t bytes = 0;
    for (size_t i = 0; i < parts->count; i++)
        bytes += container->entry_bytes(&parts->parts[i]);
    return bytes;
}

uint64_t parts_span_unit(const Parts *parts, const QuantScheme *scheme, size_t columns)
{
    uint64_t span_unit = scheme_span_unit(scheme, columns);
    if (span_unit == columns)
        return span_unit * MAX(parts->row_multiple, 1);
    while (scheme->granularity == PER_GROUP && span_unit / scheme->group < parts->group_multiple)
        span_unit *= 2;
    return span_unit;
}

bool part_write_floats(const PartWriter *writer, size_t part, const Type *type, uint64_t first,
                       const float *values, size_t count, GError **error)
{
    g_autofree void *bytes = g_malloc(type_bytes(type, count));
    codec_encode(type, values, 1, count, NULL, bytes);
    return part_write(writer, part, type_bytes(type, first), bytes, type_bytes(type, count), error);
}

bool part_write_codes(const PartWriter *writer, size_t part, unsigned bits, uint64_t first,
                      const uint8_t *codes, size_t count, GError **error)
{
    g_assert(first * bits % 8 == 0);
    if (bits == 8)
        return part_write(writer, part, first, codes, count, error);
    size_t size = bit_stream_bytes(count, bits);
    g_autofree uint8_t *bytes = g_malloc(size);
    bit_stream_pack(codes, count, bits, bytes);
    return part_write(writer, part, first * bits / 8, bytes, size, error);
}

/* Adds to each byte, modulo 256. */
static void add_to_bytes(const uint8_t *bytes, size_t count, uint8_t addend, uint8_t *sums)
{
    typedef uint8_t ByteVector __attribute__((vector_size(16), aligned(1), may_alias));
    size_t i = 0;
    for (; i + sizeof(ByteVector) <= count; i += sizeof(ByteVector))
        *(ByteVector *)(sums + i) = *(const ByteVector *)(bytes + i) + addend;
    for (; i < count; i++)
        sums[i] = (uint8_t)(bytes[i] + addend);
}

bool part_write_signed(const PartWriter *writer, size_t part, const QuantizedSpan *span,
                       GError **error)
{
    g_autofree uint8_t *bytes = g_malloc(span->count);
    add_to_bytes(span->codes, span->count, 128, bytes);
    return part_write(writer, part, span->first, bytes, span->count, error);
}

bool part_read(const StoredPart *part, uint64_t offset, void *bytes, size_t size, GError **error)
{
    g_assert(offset + size <= stored_tensor_bytes(&part->tensor));
    if (part->contents) {
        memcpy(bytes, part->contents + offset, size);
        return true;
    }
    return input_read(part->input, part->tensor.offset + offset, bytes, size, error);
}

bool part_read_floats(const StoredPart *part, uint64_t first, size_t count, float *values,
                      GError **error)
{
    const Type *type = part->tensor.type;
    g_autofree void *bytes = g_malloc(type_bytes(type, count));
    if (!part_read(part, type_bytes(type, first), bytes, type_bytes(type, count), error))
        return false;
    codec_decode(type, bytes, count, values);
    return true;
}

bool part_read_codes(const StoredPart *part, unsigned bits, uint64_t first, size_t count,
                     uint8_t *codes, GError **error)
{
    g_assert(first * bits % 8 == 0);
    if (bits == 8)
        return part_read(part, first, codes, count, error);
    size_t size = bit_stream_bytes(count, bits);
    g_autofree uint8_t *bytes = g_malloc(size);
    if (!part_read(part, first * bits / 8, bytes, size, error))
        return false;
    bit_stream_unpack(bytes, count, bits, codes);
    return true;
}

bool part_read_signed(const StoredPart *part, uint64_t first, size_t count, unsigned bits,
                      uint8_t *codes, GError **error)
{
    if (!part_read(part, first, codes, count, error))
        return false;
    add_to_bytes(codes, count, (uint8_t)(1U << (bits - 1)), codes);
    return true;
}

bool part_read_strip(const StoredPart *part, PartStrip strip, void *bytes, GError **error)
{
    enum {
        SKIP_WORTH_A_CALL = 4096, /* bytes that take about as long to copy as a system call takes */
        READ_BYTES = 256 << 10
    };
    bool far_apart = strip.stride - strip.length >= SKIP_WORTH_A_CALL;
    size_t together = far_apart ? 1 : MAX(READ_BYTES / strip.stride, 1);
    g_autofree char *buffer = g_malloc((together - 1) * strip.stride + strip.length);
    for (size_t line = 0; line < strip.lines; line += together) {
        size_t count = MIN(together, strip.lines - line);
        if (!part_read(part, strip.offset + line * strip.stride, buffer,
                       (count - 1) * strip.stride + strip.length, error))
            return false;
        for (size_t i = 0; i < count; i++)
            memcpy((char *)bytes + (line + i) * strip.length, buffer + i * strip.stride,
                   strip.length);
    }
    return true;
}

GBytes *part_read_text(const StoredPart *part, GError **error)
{
    uint64_t size = stored_tensor_bytes(&part->tensor);
    g_autofree char *what = g_strconcat("bytes in ", part->tensor.name, NULL);
    if (!header_check_limit(part->input, what, size, LIMIT_MARKER_BYTES, error))
        return NULL;
    g_autofree char *text = g_malloc0(size + 1);
    return part_read(part, 0, text, size, error) ? g_bytes_new_take(g_steal_pointer(&text), size)
                                                 : NULL;
}

PartTable *part_table_new(const char *path)
{
    PartTable *table = g_new(PartTable, 1);
    *table = (PartTable){.path = path,
                         .parts = g_ptr_array_new_with_free_func(g_free),
                         .by_name = g_hash_table_new(g_str_hash, g_str_equal)};
    return table;
}

void part_table_free(PartTable *table)
{
    g_ptr_array_unref(table->parts);
    g_hash_table_unref(table->by_name);
    g_free(table);
}

void part_table_add(PartTable *table, const Input *input, const StoredTensor *tensor)
{
    size_t size = strlen(tensor->name) + 1;
    StoredPart *part = g_malloc(sizeof *part + size);
    *part = (StoredPart){.input = input, .tensor = *tensor};
    char *name = memcpy(part + 1, tensor->name, size);
    part->tensor.name = name;
    g_ptr_array_add(table->parts, part);
    g_hash_table_insert(table->by_name, name, part);
}

const StoredPart *part_table_find(const PartTable *table, const char *layer, const char *tail,
                                  PartNaming naming)
{
    g_autofree char *name = part_name(layer, tail, naming);
    return g_hash_table_lookup(table->by_name, name);
}

StoredLayer *stored_layer_add(GPtrArray *layers, const struct Format *format, const char *name,
                              const Shape *shape, const QuantScheme *scheme)
{
    StoredLayer *layer = g_new(StoredLayer, 1);
    *layer = (StoredLayer){.format = format,
                           .name = g_strdup(name),
                           .shape = *shape,
                           .scheme = *scheme,
                           .span_unit = scheme_span_unit(scheme, MAX(shape_columns(shape), 1))};
    g_ptr_array_add(layers, layer);
    return layer;
}

void stored_layer_free(StoredLayer *layer)
{
    g_free(layer->name);
    for (size_t i = 0; i < MAX_PARTS; i++)
        g_free(layer->part_names[i]);
    g_free(layer->table);
    g_free(layer);
}

static Shape without_ones(const Shape *shape)
{
    Shape squeezed = {0};
    for (unsigned i = 0; i < shape->rank; i++)
        if (shape->dims[i] != 1)
            squeezed.dims[squeezed.rank++] = shape->dims[i];
    return squeezed;
}

static bool is_like(const StoredTensor *tensor, const Part *wanted)
{
    Shape found = without_ones(&tensor->shape), expected = without_ones(&wanted->shape);
    bool floats = tensor->type->kind == TYPE_KIND_FLOAT && wanted->type->kind == TYPE_KIND_FLOAT;
    return (floats || tensor->type == wanted->type) && shape_equal(&found, &expected);
}

bool stored_layer_refuse_missing(const PartTable *table, const char *layer, const char *tail,
                                 PartNaming naming, GError **error)
{
    g_autofree char *name = part_name(layer, tail, naming);
    return status_fail(error,
                       "%s: the quantized layer %s lacks its tensor %s; quantize the model "
                       "again, or start from it in F32, F16 or BF16",
                       table->path, layer, name);
}

bool stored_layer_take(StoredLayer *layer, size_t index, PartTable *table, const Part *wanted,
                       GError **error)
{
    g_autofree char *name = part_name(layer->name, wanted->tail, wanted->naming);
    const StoredPart *part = g_hash_table_lookup(table->by_name, name);
    if (!part)
        return stored_layer_refuse_missing(table, layer->name, wanted->tail, wanted->naming, error);
    const StoredTensor *found = &part->tensor;
    if (wanted->type && !is_like(found, wanted))
        return header_corrupt(part->input, error, "tensor %s is %s %s, and its layer needs %s %s",
                              name, found->type->name, shape_text(&found->shape).text,
                              wanted->type->name, shape_text(&wanted->shape).text);
    layer->parts[index] = *part;
    g_free(layer->part_names[index]);
    layer->part_names[index] = g_strdup(name);
    layer->parts[index].tensor.name = layer->part_names[index];
    layer->descriptions[index] = (Part){wanted->tail, wanted->naming, found->type, found->shape};
    g_hash_table_remove(table->by_name, name);
    return true;
}

bool stored_layer_take_all(StoredLayer *layer, PartTable *table, const Parts *parts, GError **error)
{
    for (size_t i = 0; i < parts->count; i++)
        if (!stored_layer_take(layer, i, table, &parts->parts[i], error))
            return false;
    layer->span_unit = parts_span_unit(parts, &layer->scheme, MAX(shape_columns(&layer->shape), 1));
    return true;
}

bool stored_layer_read_groups(const StoredLayer *layer, uint32_t **groups, GError **error)
{
    *groups = NULL;
    const StoredPart *part = layer->group_index;
    if (!part)
        return true;
    size_t columns = shape_columns(&layer->shape);
    size_t length = scheme_group_length(&layer->scheme, columns, columns);
    g_autofree uint32_t *stored = g_new(uint32_t, columns);
    if (!part_read(part, 0, stored, columns * sizeof *stored, error))
        return false;
    bool in_order = true;
    for (size_t column = 0; column < columns; column++) {
        stored[column] = GUINT32_FROM_LE(stored[column]);
        if (stored[column] >= columns / length)
            return header_corrupt(
                part->input, error, "tensor %s puts input %zu in group %d, and its layer has %zu",
                part->tensor.name, column, (int32_t)stored[column], columns / length);
        in_order &= stored[column] == column / length;
    }
    *groups = in_order ? NULL : g_steal_pointer(&stored);
    return true;
}

QuantScheme e2m1_scheme(const Type *type, RangeMethod range)
{
    bool is_mx = type == type_get(TYPE_SCALED_MXFP4);
    return (QuantScheme){.type = type,
                         .levels = LEVELS_E2M1,
                         .bits = 4,
                         .granularity = PER_GROUP,
                         .group = is_mx ? MXFP4_GROUP : NVFP4_GROUP,
                         .scale_type = type_from_safetensors(is_mx ? "F8_E8M0" : "F8_E4M3"),
                         .range = range};
}

Part e2m1_codes_part(const char *tail, const Shape *shape)
{
    return (Part){
        tail, PART_APPENDS, type_from_safetensors("U8"), {2, {shape->dims[0], shape->dims[1] / 2}}};
}

bool e2m1_write_codes(const PartWriter *writer, size_t part, NibbleOrder order,
                      const QuantizedSpan *span, GError **error)
{
    g_autofree uint8_t *bytes = g_malloc(span->count / 2);
    microscaled_kernels()->pack_codes(span, order, bytes);
    return part_write(writer, part, span->first / 2, bytes, span->count / 2, error);
}

bool e2m1_read_codes(const StoredPart *part, NibbleOrder order, QuantizedSpan *span, GError **error)
{
    g_autofree uint8_t *bytes = g_malloc(span->count / 2);
    if (!part_read(part, span->first / 2, bytes, span->count / 2, error))
        return false;
    microscaled_kernels()->unpack_codes(bytes, order, span);
    return true;
}
