/* The tensors that store one quantized layer: how they are named, written, found and read. */
#pragma once

#include "container/container.h"
#include "quant/scaled/microscaled.h"
#include "quant/scheme.h"

#include <jansson.h>

enum { MAX_PARTS = 8 };

typedef struct {
    Part parts[MAX_PARTS];
    size_t count;
    /* Spans start at a multiple of this many rows, where the scheme's span unit is whole rows. */
    size_t row_multiple;
    /* And at a multiple of this many groups, a power of two, where it is not. */
    size_t group_multiple;
    /* Rows are scattered over a part, so spans should be as tall as memory allows. */
    bool scattered;
} Parts;

/* The room that the parts' entries take in a header, but for their layer's name. */
size_t parts_entry_bytes(const Parts *parts, const Container *container);

static inline void parts_add(Parts *parts, Part part)
{
    g_assert(parts->count < MAX_PARTS);
    parts->parts[parts->count++] = part;
}

/* The weights at which spans may start are the multiples of this. */
uint64_t parts_span_unit(const Parts *parts, const QuantScheme *scheme, size_t columns);

/* Where a layer's parts go. What is never written is zeros. */
typedef struct {
    bool (*write)(void *context, size_t part, uint64_t offset, const void *bytes, size_t size,
                  GError **error);
    void *context;
} PartWriter;

static inline bool part_write(const PartWriter *writer, size_t part, uint64_t offset,
                              const void *bytes, size_t size, GError **error)
{
    return writer->write(writer->context, part, offset, bytes, size, error);
}

/* Writes elements `first` onwards of a part of F32, F16 or BF16. */
bool part_write_floats(const PartWriter *writer, size_t part, const Type *type, uint64_t first,
                       const float *values, size_t count, GError **error);

/* Writes codes `first` onwards of a part that is one bit stream. They start on a byte. */
bool part_write_codes(const PartWriter *writer, size_t part, unsigned bits, uint64_t first,
                      const uint8_t *codes, size_t count, GError **error);

/* Writes a span of 8-bit codes to a part of I8, less 128. */
bool part_write_signed(const PartWriter *writer, size_t part, const QuantizedSpan *span,
                       GError **error);

/* A tensor of a source. */
typedef struct {
    const Input *input; /* NULL for a part that a layer lacks */
    StoredTensor tensor;
    const char *contents; /* NULL, or static bytes that part_read gives in place of the file's */
} StoredPart;

bool part_read(const StoredPart *part, uint64_t offset, void *bytes, size_t size, GError **error);
/* Elements `first` onwards of a part of any type that the codec decodes. */
bool part_read_floats(const StoredPart *part, uint64_t first, size_t count, float *values,
                      GError **error);
bool part_read_codes(const StoredPart *part, unsigned bits, uint64_t first, size_t count,
                     uint8_t *codes, GError **error);
/* From a part of I8, with 2^(bits - 1) added. */
bool part_read_signed(const StoredPart *part, uint64_t first, size_t count, unsigned bits,
                      uint8_t *codes, GError **error);

/* `length` bytes at `offset` in each of a part's lines, which are `stride` apart. */
typedef struct {
    size_t lines, length;
    uint64_t offset, stride;
} PartStrip;

bool part_read_strip(const StoredPart *part, PartStrip strip, void *bytes, GError **error);

/* All of a small part, such as a marker, with a NUL after it. */
GBytes *part_read_text(const StoredPart *part, GError **error);

/* A source's tensors, while formats look among them for layers. */
typedef struct {
    const char *path;    /* of the source, for messages */
    GPtrArray *parts;    /* of StoredPart, in the files' order */
    GHashTable *by_name; /* those that no layer has taken */
    const json_t *notes; /* the files' __metadata__, or NULL */
} PartTable;

/* It borrows the path. */
PartTable *part_table_new(const char *path);
void part_table_free(PartTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PartTable, part_table_free)
void part_table_add(PartTable *table, const Input *input, const StoredTensor *tensor);

/* NULL if there is none, or it has been taken. */
const StoredPart *part_table_find(const PartTable *table, const char *layer, const char *tail,
                                  PartNaming naming);

/* A quantized layer of a source. */
typedef struct {
    const struct Format *format;
    char *name;      /* of the weight that it stands for */
    Shape shape;     /* [outputs, inputs], perhaps after a number of experts */
    bool transposed; /* the unquantized model stores it as [inputs, outputs] */
    bool unmarked;   /* its parts do not say what they are, so they cannot be copied */
    QuantScheme scheme;
    uint64_t span_unit; /* of the spans that `unpack` takes */
    SharedScales shared;
    float *table;                /* NULL, or levels that the format read from the file */
    StoredPart parts[MAX_PARTS]; /* in an order of the format's own */
    Part descriptions[MAX_PARTS];
    char *part_names[MAX_PARTS]; /* those of the parts that it took, which outlive their table */
    /* NULL, or the part of I32 that gives each input's group, for integers in activation order. */
    const StoredPart *group_index;
} StoredLayer;

/* Adds a new layer to the array, which owns it. Its span unit starts as the scheme's. */
StoredLayer *stored_layer_add(GPtrArray *layers, const struct Format *format, const char *name,
                              const Shape *shape, const QuantScheme *scheme);
void stored_layer_free(StoredLayer *layer);

/* Moves a part from the table to place `index` of the layer. Fails, saying what is wrong, if it is
 * missing or unlike `wanted`. Any float type does for a float, shapes may differ by dimensions of
 * 1, and a NULL type takes any type and shape. The tail must be static. */
bool stored_layer_take(StoredLayer *layer, size_t index, PartTable *table, const Part *wanted,
                       GError **error);
/* Takes each of them, in order, and makes the layer's span unit theirs. */
bool stored_layer_take_all(StoredLayer *layer, PartTable *table, const Parts *parts,
                           GError **error);

/* Always fails, for a layer that lacks a part. */
bool stored_layer_refuse_missing(const PartTable *table, const char *layer, const char *tail,
                                 PartNaming naming, GError **error);

/* Each input's group, as a new array; or NULL where the groups are runs of inputs, in order. */
bool stored_layer_read_groups(const StoredLayer *layer, uint32_t **groups, GError **error);

/* What the formats that hold MXFP4 and NVFP4 share: their schemes, and the part with the codes. */

static inline bool type_is_scaled_e2m1(const Type *type)
{
    return type == type_get(TYPE_SCALED_MXFP4) || type == type_get(TYPE_SCALED_NVFP4);
}

/* For one of those two types. It fits rows that are whole groups. */
QuantScheme e2m1_scheme(const Type *type, RangeMethod range);

/* U8 [outputs, inputs / 2] */
Part e2m1_codes_part(const char *tail, const Shape *shape);
bool e2m1_write_codes(const PartWriter *writer, size_t part, NibbleOrder order,
                      const QuantizedSpan *span, GError **error);
bool e2m1_read_codes(const StoredPart *part, NibbleOrder order, QuantizedSpan *span,
                     GError **error);
