#include "quant/matrix/codebook_matrix.h"

#include "quant/ggml/codebook/codebook.h"
#include "quant/matrix/gptq_codebook_kernels.h"

#include <glib.h>
#include <math.h>

static void describe(Lattice *lattice)
{
    const Codebook *book = codebook_of(lattice->type);
    lattice->group = book->format.sub_length;
    lattice->ladder = (Ladder){.codebook = book, .step_snap = SNAP_MULTIPLE};
}

static void keep_block(Lattice *lattice, size_t block, const BookFields *fields)
{
    const Codebook *book = lattice->ladder.codebook;
    size_t groups = LARGE_BLOCK / lattice->group, bits = (size_t)pattern_bits(book->length);
    float *unit = &lattice->step_units[block];
    codec_decode(type_get(TYPE_F16), &fields->unit, 1, unit);
    for (size_t k = 0; k < groups; k++)
        lattice->steps[block * groups + k] = *unit * (float)(2 * fields->multiples[k] + 1);
    for (size_t at = 0, vector = 0; at < LARGE_BLOCK; vector++) {
        unsigned pattern = book->patterns[fields->indices[vector]];
        for (size_t i = 0; i < book->length; i++, at++, pattern >>= bits)
            lattice->codes[block * LARGE_BLOCK + at] =
                (uint8_t)(pattern % (1U << bits) +
                          (fields->signs[at / OCTET] >> at % OCTET & 1U) * NEGATIVE_CODE);
    }
}

static void encode(Lattice *lattice, size_t first_row, size_t rows, const float *weights,
                   const float *importance)
{
    const Type *type = lattice->type;
    size_t per_row = lattice->columns / LARGE_BLOCK;
    g_autofree uint8_t *blocks = g_malloc(type_bytes(type, rows * lattice->columns));
    codec_encode(type, weights, rows, lattice->columns, importance, blocks);
    for (size_t i = 0; i < rows * per_row; i++) {
        BookFields fields;
        lattice->ladder.codebook->format.unpack(blocks + i * type->block_bytes, &fields);
        keep_block(lattice, first_row * per_row + i, &fields);
    }
}

static uint8_t nearest_multiple(const Lattice *lattice, size_t group)
{
    float unit = lattice->step_units[group * lattice->group / LARGE_BLOCK];
    float odd = unit > 0 ? lattice->steps[group] / unit : 1;
    return (uint8_t)(fminf(fmaxf(odd, 1), MOST_ODD_MULTIPLE) / 2);
}

static BookFields take_block(const Lattice *lattice, size_t block)
{
    const Codebook *book = lattice->ladder.codebook;
    size_t groups = LARGE_BLOCK / lattice->group, bits = (size_t)pattern_bits(book->length);
    const uint8_t *codes = lattice->codes + block * LARGE_BLOCK;
    BookFields fields = {0};
    codec_encode(type_get(TYPE_F16), &lattice->step_units[block], 1, 1, NULL, &fields.unit);
    for (size_t k = 0; k < groups; k++)
        fields.multiples[k] = nearest_multiple(lattice, block * groups + k);
    for (size_t at = 0, vector = 0; at < LARGE_BLOCK; vector++) {
        size_t pattern = 0;
        for (size_t i = 0; i < book->length; i++, at++) {
            pattern |= (size_t)(codes[at] % NEGATIVE_CODE) << i * bits;
            fields.signs[at / OCTET] |= (uint8_t)(codes[at] / NEGATIVE_CODE << at % OCTET);
        }
        fields.indices[vector] = book->indices[pattern];
    }
    return fields;
}

static void pack(const Lattice *lattice, uint8_t *blocks)
{
    size_t count = lattice->rows * lattice->columns;
    memset(blocks, 0, type_bytes(lattice->type, count));
    for (size_t block = 0; block < count / LARGE_BLOCK; block++) {
        BookFields fields = take_block(lattice, block);
        lattice->ladder.codebook->format.pack(&fields, blocks + block * lattice->type->block_bytes);
    }
}

static void snap(Lattice *lattice, size_t first_group, size_t count)
{
    for (size_t group = first_group; group < first_group + count; group++)
        lattice->steps[group] = lattice->step_units[group * lattice->group / LARGE_BLOCK] *
                                (float)(2 * nearest_multiple(lattice, group) + 1);
}

static void search(const StripGroup *group, size_t tries)
{
    Isa isa = codec_isa();
    FOR_ISA(vector_search, isa)->search(group, tries);
}

static void decode(const Lattice *lattice, size_t first, size_t count, float *weights)
{
    const float *levels = lattice->ladder.codebook->levels;
    for (size_t done = 0; done < count; done += lattice->group) {
        float step = lattice->steps[(first + done) / lattice->group];
        for (size_t i = done; i < done + lattice->group; i++)
            weights[i] = step * levels[lattice->codes[first + i]];
    }
}

const LatticeKernels book_lattice = {.describe = describe,
                                     .encode = encode,
                                     .pack = pack,
                                     .snap = snap,
                                     .search = search,
                                     .decode = decode};
