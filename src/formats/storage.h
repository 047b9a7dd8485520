/* How a tensor of a given type lies in a format: its scheme, its parts and its size. */
#pragma once

#include "formats/format.h"

/* The grid of a source's layers that have groups or tiles. The first three members are of
 * integers under 8 bits. All zeros stands for none. */
typedef struct {
    unsigned bits;
    uint32_t group;
    bool has_zero_points;
    uint32_t int8_group; /* of layers in symmetric int8 */
    bool has_fp8_tiles;
} SourceGrid;

/* All that decides a TensorStorage, but for the tensor and the type. */
typedef struct {
    const Format *format;
    SchemeRequest request;
    SourceGrid source;
} FormatTarget;

typedef struct {
    const Type *type;
    bool fits; /* if not, the rest is unset */
    uint64_t bytes;
    QuantScheme scheme;        /* for a scaled type */
    Parts parts;               /* the tensors that hold it in a file */
    const StoredLayer *copied; /* set where the parts are the source's own */
    bool finds_scale; /* GGUF's NVFP4 that is encoded under a tensor's scale, its second part */
} TensorStorage;

/* Whether a source's layer can go into the format as it is. The formats with a config.json
 * cannot take one, since that file describes a whole model. */
bool storage_can_copy(const Format *format, const StoredLayer *layer);

/* `shape` is that of the matrix, for a scaled type. `layer` is the source's, or NULL. */
TensorStorage storage_of(const FormatTarget *target, const Type *type, const Shape *shape,
                         const StoredLayer *layer);

/* `layers` are the source's quantized ones, of StoredLayer. */
FormatTarget format_target_of(const Format *format, SchemeRequest request, const GPtrArray *layers);
