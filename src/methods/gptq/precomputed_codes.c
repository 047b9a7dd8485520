#include "methods/gptq/precomputed_codes.h"

#include "encode/encoder.h"
#include "quant/scaled/bit_stream.h"

#include <string.h>

/* A block type's rows lie as in a file. A scaled type has its codes, and then each of the other
 * arrays of a Coded for the whole tensor. */
typedef struct {
    ChosenCodes codes;
    uint64_t rows;
    size_t columns;
    const Notebook *notebook;
    uint64_t offset;
    const Storage *storage;
    unsigned bits; /* that a scaled type's code takes here; every span starts at a whole byte */
} Chosen;

typedef struct {
    void *values;
    size_t element;
    bool for_runs;
} Array;

enum { PLAIN_ARRAYS = 2, ALL_ARRAYS = 7 };

static size_t list_arrays(const Coding *coding, const Coded *span, Array *arrays)
{
    const Array all[ALL_ARRAYS] = {{span->scales, sizeof(float), false},
                                   {span->offsets, sizeof(float), false},
                                   {span->scale_codes, 1, false},
                                   {span->offset_codes, 1, false},
                                   {span->run_scales, sizeof(float), true},
                                   {span->run_offset_steps, sizeof(float), true},
                                   {span->run_offset_leasts, sizeof(float), true}};
    memcpy(arrays, all, sizeof all);
    return coding->double_quant ? ALL_ARRAYS : PLAIN_ARRAYS;
}

/* For a tensor's first `count` weights. */
static uint64_t array_bytes(const Chosen *self, Array array, uint64_t count)
{
    return array.element * (array.for_runs ? coding_runs : coding_scales)(&self->storage->coding,
                                                                          self->columns, count);
}

static uint64_t weight_count(const Chosen *self)
{
    return self->rows * self->columns;
}

static bool transfer_arrays(const Chosen *self, const Coded *span, bool writes, GError **error)
{
    Array arrays[ALL_ARRAYS];
    size_t count = list_arrays(&self->storage->coding, span, arrays);
    uint64_t start = self->offset + bit_stream_bytes(weight_count(self), self->bits);
    for (const Array *array = arrays; array < arrays + count; array++) {
        uint64_t at = start + array_bytes(self, *array, span->first);
        size_t size = array_bytes(self, *array, span->count);
        if (writes ? !notebook_write(self->notebook, at, array->values, size, error)
                   : !notebook_read(self->notebook, at, array->values, size, error))
            return false;
        start += array_bytes(self, *array, weight_count(self));
    }
    return true;
}

static const Chosen *owner_of(const ChosenCodes *codes)
{
    return (const Chosen *)codes;
}

static bool read_span(const ChosenCodes *codes, Coded *span, GError **error)
{
    const Chosen *self = owner_of(codes);
    size_t size = bit_stream_bytes(span->count, self->bits);
    g_autofree uint8_t *bytes = g_malloc(size);
    if (!notebook_read(self->notebook, self->offset + bit_stream_bytes(span->first, self->bits),
                       bytes, size, error))
        return false;
    bit_stream_unpack(bytes, span->count, self->bits, span->codes);
    return transfer_arrays(self, span, false, error);
}

static uint64_t rows_bytes(const Chosen *self, uint64_t rows)
{
    return type_bytes(self->storage->type, rows * self->columns);
}

static bool read_blocks(const ChosenCodes *codes, uint64_t first_row, size_t rows, void *blocks,
                        GError **error)
{
    const Chosen *self = owner_of(codes);
    return notebook_read(self->notebook, self->offset + rows_bytes(self, first_row), blocks,
                         rows_bytes(self, rows), error);
}

void chosen_reserve(Refinement *refinement, size_t tensor)
{
    const Storage *storage = refinement_storage(refinement, tensor);
    const View *view = encoder_view(&refinement->export.tensors[tensor], storage->type);
    Chosen *self = g_new(Chosen, 1);
    *self = (Chosen){.codes = {read_blocks, read_span},
                     .rows = view->rows,
                     .columns = view->columns,
                     .notebook = refinement->notebook,
                     .storage = storage,
                     .bits = view->columns % 8 == 0 ? storage->coding.bits : 8};
    uint64_t bytes = rows_bytes(self, view->rows);
    if (storage->type->kind == TYPE_KIND_SCALED) {
        Array arrays[ALL_ARRAYS];
        bytes = bit_stream_bytes(weight_count(self), self->bits);
        for (size_t i = list_arrays(&storage->coding, &(Coded){0}, arrays); i-- > 0;)
            bytes += array_bytes(self, arrays[i], weight_count(self));
    }
    self->offset = notebook_reserve(refinement->notebook, bytes);
    g_ptr_array_add(refinement->export.owned, self);
    refinement->export.tensors[tensor].codes = &self->codes;
}

bool chosen_write(const Refinement *refinement, size_t tensor, size_t first_row, Lattice *lattice,
                  GError **error)
{
    const Chosen *self = owner_of(refinement->export.tensors[tensor].codes);
    if (!lattice->coding) {
        size_t size = rows_bytes(self, lattice->rows);
        g_autofree void *blocks = g_malloc(size);
        lattice_pack(lattice, blocks);
        return notebook_write(self->notebook, self->offset + rows_bytes(self, first_row), blocks,
                              size, error);
    }
    const Coded *span = lattice_coded(lattice);
    size_t size = bit_stream_bytes(span->count, self->bits);
    g_autofree uint8_t *bytes = g_malloc(size);
    bit_stream_pack(span->codes, span->count, self->bits, bytes);
    return notebook_write(self->notebook, self->offset + bit_stream_bytes(span->first, self->bits),
                          bytes, size, error) &&
           transfer_arrays(self, span, true, error);
}
