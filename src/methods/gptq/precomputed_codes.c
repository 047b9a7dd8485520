#include "methods/gptq/precomputed_codes.h"

#include "encode/encoder.h"
#include "quant/scaled/bit_stream.h"

#include <string.h>

/* A block type's rows lie as in a file. A scaled type has its codes, and then each of the other
 * arrays of a QuantizedSpan for the whole tensor. */
typedef struct {
    PrecomputedCodes codes;
    uint64_t rows;
    size_t columns;
    const CalibStore *store;
    uint64_t offset;
    const TensorStorage *storage;
    unsigned bits; /* that a scaled type's code takes here; every span starts at a whole byte */
} StoredCodes;

typedef struct {
    void *values;
    size_t element;
    bool for_runs;
} CodedArray;

enum { PLAIN_ARRAYS = 2, ALL_ARRAYS = 7 };

static size_t list_arrays(const QuantScheme *scheme, const QuantizedSpan *span, CodedArray *arrays)
{
    const CodedArray all[ALL_ARRAYS] = {{span->scales, sizeof(float), false},
                                        {span->offsets, sizeof(float), false},
                                        {span->scale_codes, 1, false},
                                        {span->offset_codes, 1, false},
                                        {span->nested_scales, sizeof(float), true},
                                        {span->nested_min_scales, sizeof(float), true},
                                        {span->nested_mins, sizeof(float), true}};
    memcpy(arrays, all, sizeof all);
    return scheme->double_quant ? ALL_ARRAYS : PLAIN_ARRAYS;
}

/* For a tensor's first `count` weights. */
static uint64_t array_bytes(const StoredCodes *self, CodedArray array, uint64_t count)
{
    return array.element * (array.for_runs ? scheme_nested_count : scheme_scale_count)(
                               &self->storage->scheme, self->columns, count);
}

static uint64_t weight_count(const StoredCodes *self)
{
    return self->rows * self->columns;
}

static bool transfer_arrays(const StoredCodes *self, const QuantizedSpan *span, bool writes,
                            GError **error)
{
    CodedArray arrays[ALL_ARRAYS];
    size_t count = list_arrays(&self->storage->scheme, span, arrays);
    uint64_t start = self->offset + bit_stream_bytes(weight_count(self), self->bits);
    for (const CodedArray *array = arrays; array < arrays + count; array++) {
        uint64_t at = start + array_bytes(self, *array, span->first);
        size_t size = array_bytes(self, *array, span->count);
        if (writes ? !calib_store_write(self->store, at, array->values, size, error)
                   : !calib_store_read(self->store, at, array->values, size, error))
            return false;
        start += array_bytes(self, *array, weight_count(self));
    }
    return true;
}

static const StoredCodes *owner_of(const PrecomputedCodes *codes)
{
    return (const StoredCodes *)codes;
}

static bool read_span(const PrecomputedCodes *codes, QuantizedSpan *span, GError **error)
{
    const StoredCodes *self = owner_of(codes);
    size_t size = bit_stream_bytes(span->count, self->bits);
    g_autofree uint8_t *bytes = g_malloc(size);
    if (!calib_store_read(self->store, self->offset + bit_stream_bytes(span->first, self->bits),
                          bytes, size, error))
        return false;
    bit_stream_unpack(bytes, span->count, self->bits, span->codes);
    return transfer_arrays(self, span, false, error);
}

static uint64_t rows_bytes(const StoredCodes *self, uint64_t rows)
{
    return type_bytes(self->storage->type, rows * self->columns);
}

static bool read_blocks(const PrecomputedCodes *codes, uint64_t first_row, size_t rows,
                        void *blocks, GError **error)
{
    const StoredCodes *self = owner_of(codes);
    return calib_store_read(self->store, self->offset + rows_bytes(self, first_row), blocks,
                            rows_bytes(self, rows), error);
}

void precomputed_codes_reserve(Refinement *refinement, size_t tensor)
{
    if (!refinement_is_quantized(refinement, tensor) ||
        precomputed_codes_exist(refinement, tensor) ||
        refinement_storage(refinement, tensor)->copied)
        return;
    const TensorStorage *storage = refinement_storage(refinement, tensor);
    const View *view = encoder_view(&refinement->export.tensors[tensor], storage->type);
    StoredCodes *self = g_new(StoredCodes, 1);
    *self = (StoredCodes){.codes = {read_blocks, read_span},
                          .rows = view->rows,
                          .columns = view->columns,
                          .store = refinement->store,
                          .storage = storage,
                          .bits = view->columns % 8 == 0 ? storage->scheme.bits : 8};
    uint64_t bytes = rows_bytes(self, view->rows);
    if (storage->type->kind == TYPE_KIND_SCALED) {
        CodedArray arrays[ALL_ARRAYS];
        bytes = bit_stream_bytes(weight_count(self), self->bits);
        for (size_t i = list_arrays(&storage->scheme, &(QuantizedSpan){0}, arrays); i-- > 0;)
            bytes += array_bytes(self, arrays[i], weight_count(self));
    }
    self->offset = calib_store_reserve(refinement->store, bytes);
    g_ptr_array_add(refinement->export.owned, self);
    refinement->export.tensors[tensor].codes = &self->codes;
}

bool precomputed_codes_write(const Refinement *refinement, size_t tensor, size_t first_row,
                             QuantizedMatrix *matrix, GError **error)
{
    const StoredCodes *self = owner_of(refinement->export.tensors[tensor].codes);
    if (!matrix->scheme) {
        size_t size = rows_bytes(self, matrix->rows);
        g_autofree void *blocks = g_malloc(size);
        quantized_matrix_pack(matrix, blocks);
        return calib_store_write(self->store, self->offset + rows_bytes(self, first_row), blocks,
                                 size, error);
    }
    const QuantizedSpan *span = quantized_matrix_span(matrix);
    size_t size = bit_stream_bytes(span->count, self->bits);
    g_autofree uint8_t *bytes = g_malloc(size);
    bit_stream_pack(span->codes, span->count, self->bits, bytes);
    return calib_store_write(self->store, self->offset + bit_stream_bytes(span->first, self->bits),
                             bytes, size, error) &&
           transfer_arrays(self, span, true, error);
}
