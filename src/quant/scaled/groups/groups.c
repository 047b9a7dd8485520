/* Cuts a span into batches of groups, and takes each through ranges, scales and codes while it is
 * in the cache. */
#include "quant/scaled/groups/groups.h"

#include "base/integers.h"
#include "quant/scaled/groups/double_quant.h"
#include "quant/scaled/groups/group_kernels.h"
#include "quant/scaled/range.h"

#include <glib.h>
#include <string.h>

enum { CACHED_WEIGHTS = 4096, WIDEST_VECTOR = 16 };

typedef struct {
    const Coding *coding;
    const GroupKernels *kernels;
    Scheme scheme;
    RangeFinder *finder; /* NULL where the extremes are the range */
    Batch batch;
} Encoder;

static size_t group_length(const Coding *coding, const Coded *coded)
{
    return coding->grain == GRAIN_TENSOR    ? coded->count
           : coding->grain == GRAIN_CHANNEL ? coded->columns
                                            : coding->group;
}

static void narrow_ranges(Encoder *encoder, Groups groups, size_t first)
{
    Batch *batch = &encoder->batch;
    for (size_t i = 0; i < groups.count; i++) {
        Range range = {batch->least[first + i], batch->greatest[first + i]};
        range_finder_start(encoder->finder, range, groups.length);
        while (!range_finder_done(encoder->finder, &range)) {
            range_finder_add(encoder->finder, groups.weights + i * groups.length, groups.length);
            range_finder_end_pass(encoder->finder);
        }
        batch->least[first + i] = range.least;
        batch->greatest[first + i] = range.greatest;
    }
}

static void find_ranges(Encoder *encoder, Groups groups, size_t first)
{
    encoder->kernels->extremes(groups, &encoder->batch, first);
    if (encoder->finder)
        narrow_ranges(encoder, groups, first);
}

/* Sets the scales and offsets of one batch, which starts at the span's scale number `first`. */
static void fit_batch(Encoder *encoder, const float *weights, size_t count, size_t length,
                      Coded *coded, size_t first)
{
    Groups whole = {weights, length, count / length};
    Groups last = {weights + whole.count * length, count % length, count % length != 0};
    size_t groups = whole.count + last.count;
    Scheme scheme = encoder->scheme;
    Batch *batch = &encoder->batch;

    find_ranges(encoder, whole, 0);
    find_ranges(encoder, last, whole.count);
    if (encoder->coding->double_quant)
        double_quant_prepare(&scheme, batch, groups);
    encoder->kernels->span(&scheme, groups, batch);
    if (encoder->coding->range == RANGE_MSE) {
        encoder->kernels->search(&scheme, whole, batch, 0);
        encoder->kernels->search(&scheme, last, batch, whole.count);
    }
    if (encoder->coding->double_quant)
        double_quant_store(&scheme, batch, groups, coded, first / CODING_RUN);
    memcpy(coded->scales + first, batch->scales, groups * sizeof(float));
    memcpy(coded->offsets + first, batch->offsets, groups * sizeof(float));
}

static size_t batch_size(const Coding *coding, size_t length)
{
    if (coding->double_quant)
        return CODING_RUN;
    /* Only the search needs a group for each lane. */
    size_t fewest = coding->range == RANGE_MSE ? WIDEST_VECTOR : 1;
    return CLAMP(CACHED_WEIGHTS / length / fewest * fewest, fewest, CODING_RUN);
}

/* Codes `count` weights from `start` on, while the same number `ahead` of them are fetched. */
static void encode_part(const Encoder *encoder, Scaling scaling, const float *weights, Coded *coded,
                        size_t start, size_t count, size_t ahead)
{
    encoder->kernels->encode(&encoder->scheme, scaling, weights + start, count,
                             coded->codes + start,
                             weights + MIN(start + ahead, coded->count - count));
}

static void encode_runs(Encoder *encoder, const float *weights, Coded *coded)
{
    size_t length = group_length(encoder->coding, coded);
    size_t groups = batch_size(encoder->coding, length);
    for (size_t first = 0; first * length < coded->count; first += groups) {
        size_t start = first * length, count = MIN(groups * length, coded->count - start);
        fit_batch(encoder, weights + start, count, length, coded, first);
        Scaling scaling = {length, coded->scales + first, coded->offsets + first};
        encode_part(encoder, scaling, weights, coded, start, count, count);
    }
}

static Scaling row_of_tiles(const Coding *coding, const Coded *coded, size_t row)
{
    size_t across = divide_up(coded->columns, coding->group);
    return (Scaling){coding->group, coded->scales + row / coding->group * across, NULL};
}

/* Copies `width` columns so that each tile's weights follow each other. */
static void gather_tiles(const float *band, size_t rows, size_t columns, size_t width, size_t side,
                         float *tiles)
{
    for (size_t left = 0; left < width; left += side) {
        size_t length = MIN(side, width - left);
        for (size_t row = 0; row < rows; row++, tiles += length)
            memcpy(tiles, band + row * columns + left, length * sizeof(float));
    }
}

static void encode_tiles(Encoder *encoder, const float *weights, Coded *coded)
{
    size_t side = encoder->coding->group, columns = coded->columns, rows = coded->count / columns;
    size_t stride = batch_size(encoder->coding, side * side) * side, first = 0;
    g_autofree float *tiles = g_new(float, MIN(stride, columns) * MIN(side, rows));
    for (size_t top = 0; top < rows; top += side) {
        size_t height = MIN(side, rows - top);
        for (size_t left = 0; left < columns; left += stride) {
            size_t width = MIN(stride, columns - left);
            gather_tiles(weights + top * columns + left, height, columns, width, side, tiles);
            fit_batch(encoder, tiles, height * width, height * side, coded, first);
            first += coding_scales(encoder->coding, width, height * width);
        }
        for (size_t row = top; row < top + height; row++)
            encode_part(encoder, row_of_tiles(encoder->coding, coded, row), weights, coded,
                        row * columns, columns, side * columns);
    }
}

static Scaling shared_scaling(const Coded *coded)
{
    return (Scaling){coded->count, &coded->shared.scale, &coded->shared.offset};
}

void grouped_encode(const Coding *coding, const float *weights, Coded *coded)
{
    if (coded->count == 0)
        return;
    Encoder encoder = {.coding = coding, .kernels = group_kernels(), .scheme = scheme_of(coding)};
    if (coding->grain == GRAIN_TENSOR) {
        encode_part(&encoder, shared_scaling(coded), weights, coded, 0, coded->count, 0);
        return;
    }
    encoder.finder = range_finder_new(coding);
    (coding->grain == GRAIN_TILE ? encode_tiles : encode_runs)(&encoder, weights, coded);
    range_finder_free(encoder.finder);
}

static void decode_by_codebook(const Coded *coded, Scaling scaling, float *weights)
{
    for (size_t start = 0, group = 0; start < coded->count; start += scaling.length, group++)
        for (size_t i = start; i < MIN(start + scaling.length, coded->count); i++)
            weights[i] = coded->codebook[coded->codes[i]] * scaling.scales[group];
}

void grouped_decode(const Coding *coding, const Coded *coded, float *weights)
{
    const GroupKernels *kernels = group_kernels();
    Scheme scheme = scheme_of(coding);
    if (coding->grain == GRAIN_TILE) {
        for (size_t start = 0, row = 0; start < coded->count; start += coded->columns, row++)
            kernels->decode(&scheme, row_of_tiles(coding, coded, row), coded->codes + start,
                            coded->columns, weights + start);
        return;
    }
    Scaling scaling = {group_length(coding, coded), coded->scales, coded->offsets};
    if (coding->grain == GRAIN_TENSOR)
        scaling = shared_scaling(coded);
    if (coded->codebook)
        decode_by_codebook(coded, scaling, weights);
    else
        kernels->decode(&scheme, scaling, coded->codes, coded->count, weights);
}
