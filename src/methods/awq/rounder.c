#include "methods/awq/rounder.h"

size_t rounder_unit(const Storage *storage, size_t columns)
{
    const Coding *coding = &storage->coding;
    if (storage->type->kind != TYPE_KIND_SCALED)
        return storage->type->block_length;
    if (coding->grain == GRAIN_CHANNEL)
        return columns;
    bool apart =
        coding->grain == GRAIN_GROUP && !coding->double_quant && columns % coding->group == 0;
    return apart ? coding->group : 0;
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
