#include "nn/block_inputs.h"

#include "nn/kernels/row_kernels.h"

#include <math.h>
#include <string.h>

/* The sum of the two parts keeps the size of either. */
#define PART_SCALE ((float)(1 / G_SQRT2))

bool block_inputs_start(BlockInputs *inputs, const Network *network, size_t tokens,
                        const Runtime *runtime, GError **error)
{
    size_t columns = network->block_count * network->input_width;
    *inputs = (BlockInputs){network, .columns = columns};
    if (columns == 0)
        return true;
    if (!(inputs->rows = runtime_floats(tokens * (2 * columns + network->input_width), error)) ||
        !weights_read(&inputs->projection, network->input_projection, 0, 0, runtime, error) ||
        !weights_read(&inputs->norm, network->input_norm, 0, 0, runtime, error))
        return false;
    inputs->projected = inputs->rows + tokens * columns;
    inputs->part = inputs->projected + tokens * columns;
    row_kernels()->scale(inputs->projection.values, columns * network->width,
                         1 / sqrtf((float)network->width));
    row_kernels()->scale(inputs->norm.values, network->input_width, PART_SCALE);
    return true;
}

void block_inputs_clear(BlockInputs *inputs)
{
    weights_clear(&inputs->projection);
    weights_clear(&inputs->norm);
    g_free(inputs->rows);
}

static float embedding_scale(const Network *network)
{
    return PART_SCALE * sqrtf((float)network->input_width);
}

typedef struct {
    const BlockInputs *inputs;
    const uint32_t *ids;
    size_t stride;
} Lookup;

static bool find_row(void *context, size_t token, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const Lookup *lookup = context;
    const BlockInputs *inputs = lookup->inputs;
    const Network *network = inputs->network;
    float *row = inputs->rows + token * inputs->columns;
    float *projected = inputs->projected + token * inputs->columns;
    if (!view_read(network->input_embedding.weight->view, lookup->ids[token * lookup->stride], 1,
                   row, error))
        return false;
    for (size_t at = 0; at < inputs->columns; at += network->input_width)
        weights_normalise(&inputs->norm, network, projected + at, projected + at);
    row_kernels()->scale(row, inputs->columns, embedding_scale(network));
    row_kernels()->add(row, projected, 1, inputs->columns);
    return true;
}

static bool project(const BlockInputs *inputs, const float *embedded, size_t tokens,
                    const Runtime *runtime, GError **error)
{
    return weights_multiply(&inputs->projection, embedded, tokens, inputs->projected,
                            inputs->columns, runtime, error);
}

bool block_inputs_find(BlockInputs *inputs, const uint32_t *ids, size_t stride,
                       const float *embedded, size_t tokens, const Runtime *runtime, GError **error)
{
    return inputs->columns == 0 ||
           (project(inputs, embedded, tokens, runtime, error) &&
            runtime_spread(runtime, tokens, find_row, &(Lookup){inputs, ids, stride}, error));
}

void block_inputs_take(const BlockInputs *inputs, size_t block, size_t tokens, float *taken)
{
    size_t width = inputs->network->input_width;
    for (size_t token = 0; width && token < tokens; token++)
        memcpy(taken + token * width, inputs->rows + token * inputs->columns + block * width,
               width * sizeof *taken);
}

bool block_inputs_store(const BlockInputs *inputs, Activations *streams, size_t sequence,
                        GError **error)
{
    for (size_t block = 0; inputs->columns && block < inputs->network->block_count; block++) {
        block_inputs_take(inputs, block, streams->length, inputs->part);
        if (!activations_write(streams->inputs, block * streams->count + sequence, 1, inputs->part,
                               error))
            return false;
    }
    return true;
}

/* Fills `rows` with a sequence's gradients. */
static bool load(const BlockInputs *inputs, const Activations *gradients, size_t sequence,
                 GError **error)
{
    size_t width = inputs->network->input_width;
    for (size_t block = 0; block < inputs->network->block_count; block++) {
        if (!activations_read(gradients->inputs, block * gradients->count + sequence, 1,
                              inputs->part, error))
            return false;
        for (size_t token = 0; token < gradients->length; token++)
            memcpy(inputs->rows + token * inputs->columns + block * width,
                   inputs->part + token * width, width * sizeof(float));
    }
    return true;
}

bool block_inputs_backward(BlockInputs *inputs, const Activations *gradients, size_t sequence,
                           const float *embedded, float *of_embedded, const Runtime *runtime,
                           GError **error)
{
    const Network *network = inputs->network;
    size_t tokens = gradients->length, width = network->input_width;
    if (!load(inputs, gradients, sequence, error) ||
        !project(inputs, embedded, tokens, runtime, error))
        return false;
    for (size_t at = 0; at < tokens * inputs->columns; at += width) {
        memcpy(inputs->part, inputs->rows + at, width * sizeof(float));
        weights_normalise_back(&inputs->norm, network, inputs->projected + at, inputs->part);
        memcpy(inputs->projected + at, inputs->part, width * sizeof(float));
    }
    row_kernels()->scale(inputs->rows, tokens * inputs->columns, embedding_scale(network));
    return weights_multiply_back(&inputs->projection, inputs->projected, inputs->columns, tokens,
                                 of_embedded, true, runtime, error);
}
