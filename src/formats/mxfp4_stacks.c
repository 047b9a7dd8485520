/* Reads the "mxfp4" method, in which gpt-oss is published. A stack of experts X, which the float
 * model holds as [experts, inputs, outputs], is stored with each matrix transposed:
 *
 *     X_blocks  U8 [experts, outputs, inputs / 32, 16]   E2M1 codes, the low nibble first
 *     X_scales  U8 [experts, outputs, inputs / 32]       exponents, plus 127
 *
 * Those are the bytes of compressed-tensors' MXFP4, whose functions unpack them. */
#include "container/header.h"
#include "formats/compressed_tensors.h"

#include <string.h>

#define BLOCKS "_blocks"

static bool take_stack(PartTable *table, const StoredPart *codes, GPtrArray *layers, GError **error)
{
    const StoredTensor *stored = &codes->tensor;
    const uint64_t *dims = stored->shape.dims;
    if (stored->shape.rank != 4 || dims[3] != MXFP4_GROUP / 2)
        return header_corrupt(codes->input, error,
                              "tensor %s is %s, which is not a stack of MXFP4's blocks of 16 bytes",
                              stored->name, shape_text(&stored->shape).text);

    /* Some tools that edit the model save X_blocks_blocks and X_blocks_scales. */
    bool doubled = g_str_has_suffix(stored->name, BLOCKS BLOCKS);
    const char *tail = doubled ? BLOCKS BLOCKS : BLOCKS;
    g_autofree char *name = g_strndup(stored->name, strlen(stored->name) - strlen(tail));
    const Type *byte = type_from_safetensors("U8");
    Parts parts = {.row_multiple = 1};
    parts_add(&parts, (Part){tail, PART_APPENDS, byte, stored->shape});
    Shape scales = {3, {dims[0], dims[1], dims[2]}};
    parts_add(&parts, (Part){doubled ? BLOCKS "_scales" : "_scales", PART_APPENDS, byte, scales});

    QuantScheme scheme = e2m1_scheme(type_get(TYPE_SCALED_MXFP4), RANGE_MSE);
    Shape shape = {3, {dims[0], dims[1], dims[2] * MXFP4_GROUP}};
    StoredLayer *layer = stored_layer_add(layers, &format_mxfp4_stacks, name, &shape, &scheme);
    layer->transposed = true;
    return stored_layer_take_all(layer, table, &parts, error);
}

static bool find_layers(PartTable *table, const json_t *config, GPtrArray *layers, GError **error)
{
    if (!format_config_section(config, "mxfp4"))
        return true;
    for (guint i = 0; i < table->parts->len; i++) {
        const StoredPart *part = table->parts->pdata[i];
        if (g_str_has_suffix(part->tensor.name, BLOCKS) && !take_stack(table, part, layers, error))
            return false;
    }
    return true;
}

const Format format_mxfp4_stacks = {.name = "mxfp4",
                                    .needs_config = true,
                                    .find_layers = find_layers,
                                    .unpack = compressed_tensors_unpack,
                                    .read_blocks = compressed_tensors_read_blocks};
