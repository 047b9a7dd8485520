/* A QuantizedMatrix of a codebook type. Each weight has a code of its own, as in codebook.h, but
 * only codes that together make one of the codebook's vectors can be packed. */
#include "quant/ggml/codebook/codebook.h"
#include "quant/matrix/matrix_kernels.h"

#include <glib.h>
#include <math.h>

static void describe(QuantizedMatrix *matrix)
{
    const Codebook *book = codebook_of(matrix->type);
    matrix->group = book->layout.sub_length;
    matrix->grid = quant_grid_complete((QuantGrid){.scale = STORED_MULTIPLE, .codebook = book});
}

static void keep_block(QuantizedMatrix *matrix, size_t block, const CodebookFields *fields)
{
    const Codebook *book = matrix->grid.codebook;
    size_t groups = SUPER_BLOCK / matrix->group, bits = (size_t)pattern_bits(book->length);
    float *d = &matrix->d[block];
    codec_decode(type_get(TYPE_F16), &fields->d, 1, d);
    for (size_t k = 0; k < groups; k++)
        matrix->scales[block * groups + k] = *d * (float)(2 * fields->multiples[k] + 1);
    for (size_t at = 0, vector = 0; at < SUPER_BLOCK; vector++) {
        unsigned pattern = book->patterns[fields->indices[vector]];
        for (size_t i = 0; i < book->length; i++, at++, pattern >>= bits)
            matrix->codes[block * SUPER_BLOCK + at] =
                (uint8_t)(pattern % (1U << bits) +
                          (fields->signs[at / OCTET] >> at % OCTET & 1U) * NEGATIVE_CODE);
    }
}

static void encode(QuantizedMatrix *matrix, size_t first_row, size_t rows, const float *weights,
                   const float *importance)
{
    const Type *type = matrix->type;
    size_t per_row = matrix->columns / SUPER_BLOCK;
    g_autofree uint8_t *blocks = g_malloc(type_bytes(type, rows * matrix->columns));
    codec_encode(type, weights, rows, matrix->columns, importance, blocks);
    for (size_t i = 0; i < rows * per_row; i++) {
        CodebookFields fields;
        matrix->grid.codebook->layout.unpack(blocks + i * type->block_bytes, &fields);
        keep_block(matrix, first_row * per_row + i, &fields);
    }
}

static uint8_t nearest_multiple(const QuantizedMatrix *matrix, size_t group)
{
    float d = matrix->d[group * matrix->group / SUPER_BLOCK];
    float odd = d > 0 ? matrix->scales[group] / d : 1;
    return (uint8_t)(fminf(fmaxf(odd, 1), MAX_ODD_MULTIPLE) / 2);
}

static CodebookFields take_block(const QuantizedMatrix *matrix, size_t block)
{
    const Codebook *book = matrix->grid.codebook;
    size_t groups = SUPER_BLOCK / matrix->group, bits = (size_t)pattern_bits(book->length);
    const uint8_t *codes = matrix->codes + block * SUPER_BLOCK;
    CodebookFields fields = {0};
    codec_encode(type_get(TYPE_F16), &matrix->d[block], 1, 1, NULL, &fields.d);
    for (size_t k = 0; k < groups; k++)
        fields.multiples[k] = nearest_multiple(matrix, block * groups + k);
    for (size_t at = 0, vector = 0; at < SUPER_BLOCK; vector++) {
        size_t pattern = 0;
        for (size_t i = 0; i < book->length; i++, at++) {
            pattern |= (size_t)(codes[at] % NEGATIVE_CODE) << i * bits;
            fields.signs[at / OCTET] |= (uint8_t)(codes[at] / NEGATIVE_CODE << at % OCTET);
        }
        fields.indices[vector] = book->indices[pattern];
    }
    return fields;
}

static void pack(const QuantizedMatrix *matrix, uint8_t *blocks)
{
    size_t count = matrix->rows * matrix->columns;
    memset(blocks, 0, type_bytes(matrix->type, count));
    for (size_t block = 0; block < count / SUPER_BLOCK; block++) {
        CodebookFields fields = take_block(matrix, block);
        matrix->grid.codebook->layout.pack(&fields, blocks + block * matrix->type->block_bytes);
    }
}

static void round_scales(QuantizedMatrix *matrix, size_t first_group, size_t count)
{
    for (size_t group = first_group; group < first_group + count; group++)
        matrix->scales[group] = matrix->d[group * matrix->group / SUPER_BLOCK] *
                                (float)(2 * nearest_multiple(matrix, group) + 1);
}

static void search(const GptqGroup *group, size_t tries)
{
    FOR_ISA(vector_search, codec_isa())->search(group, tries);
}

static void decode(const QuantizedMatrix *matrix, size_t first, size_t count, float *weights)
{
    const float *levels = matrix->grid.codebook->levels;
    for (size_t done = 0; done < count; done += matrix->group) {
        float scale = matrix->scales[(first + done) / matrix->group];
        for (size_t i = done; i < done + matrix->group; i++)
            weights[i] = scale * levels[matrix->codes[first + i]];
    }
}

const MatrixKernels codebook_matrix = {.describe = describe,
                                       .encode = encode,
                                       .pack = pack,
                                       .round_scales = round_scales,
                                       .search = search,
                                       .decode = decode};
