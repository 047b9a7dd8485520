#include "nn/carried.h"

#include "nn/attention.h"

/* A block with a window, and one without. */
enum { LENDERS = 2 };

static size_t lent_width(const Network *network G_GNUC_UNUSED, const BlockShape *shape)
{
    return shape->lends ? attention_cache_width(shape) : 0;
}

size_t carried_keys_width(const Network *network)
{
    return network_most(network, lent_width);
}

size_t carried_batch_floats(const Network *network)
{
    return carried_keys_width(network) + network->input_width;
}

size_t carried_stream_floats(const Network *network)
{
    return LENDERS * carried_keys_width(network) + network->block_count * network->input_width;
}

Carried carried_in(const Network *network, float *room, size_t tokens)
{
    return (Carried){room, room + tokens * carried_keys_width(network)};
}

bool carried_start(Activations *streams, const Network *network, const Runtime *runtime,
                   GError **error)
{
    size_t keys = carried_keys_width(network), count = streams->count;
    return (!keys || (streams->keys = activations_new(LENDERS * count, streams->length, keys,
                                                      runtime, error))) &&
           (!network->input_width ||
            (streams->inputs = activations_new(network->block_count * count, streams->length,
                                               network->input_width, runtime, error)));
}

void carried_drop(Activations *streams)
{
    g_clear_pointer(&streams->keys, activations_free);
    g_clear_pointer(&streams->inputs, activations_free);
}

static bool has_keys(const BlockShape *shape)
{
    return shape->lends || shape->borrows;
}

static size_t first_keys(const Activations *streams, const BlockShape *shape)
{
    return shape->window ? streams->count : 0;
}

bool carried_read(const Activations *streams, const Network *network, size_t block, size_t first,
                  size_t count, const Carried *rows, GError **error)
{
    const BlockShape *shape = &network->blocks[block].shape;
    return (!has_keys(shape) || activations_read(streams->keys, first_keys(streams, shape) + first,
                                                 count, rows->keys, error)) &&
           (!streams->inputs || activations_read(streams->inputs, block * streams->count + first,
                                                 count, rows->inputs, error));
}

bool carried_write(Activations *streams, const Network *network, size_t block, size_t first,
                   size_t count, const Carried *rows, GError **error)
{
    const BlockShape *shape = &network->blocks[block].shape;
    return (!has_keys(shape) || activations_write(streams->keys, first_keys(streams, shape) + first,
                                                  count, rows->keys, error)) &&
           (!streams->inputs || activations_write(streams->inputs, block * streams->count + first,
                                                  count, rows->inputs, error));
}
