#include "methods/awq/rounder.h"

size_t rounder_unit(const TensorStorage *storage, size_t columns)
{
    const QuantScheme *scheme = &storage->scheme;
    if (storage->type->kind != TYPE_KIND_SCALED)
        return storage->type->block_length;
    if (scheme->granularity == PER_CHANNEL)
        return columns;
    bool apart =
        scheme->granularity == PER_GROUP && !scheme->double_quant && columns % scheme->group == 0;
    return apart ? scheme->group : 0;
}

Scratches scratches_new(unsigned threads)
{
    return (Scratches){g_new0(Scratch, threads), threads};
}

void scratches_clear(Scratches *scratches)
{
    for (unsigned i = 0; i < scratches->count; i++)
        scratch_clear(&scratches->each[i]);
    g_free(scratches->each);
    *scratches = (Scratches){0};
}
