/* Cuts a span into batches of groups, and takes each through ranges, scales and codes while it is
 * in the cache. */
#include "quant/scaled/groups/groups.h"

#include "base/integers.h"
#include "quant/codec.h"
#include "quant/scaled/range.h"

#include <glib.h>
#include <string.h>

GroupSpec group_spec_of(const QuantScheme *scheme)
{
    return (GroupSpec){scheme->levels, scheme->bits, .storage = scheme_scale_storage(scheme)};
}

const GroupKernels *group_kernels(void)
{
    return FOR_ISA(group_kernels, codec_isa());
}

enum { CACHED_WEIGHTS = 4096, WIDEST_VECTOR = 16 };

typedef struct {
    const QuantScheme *scheme;
    const GroupKernels *kernels;
    GroupSpec spec;
    RangeFinder *finder; /* NULL where the extremes are the range */
    GroupBatch batch;
} GroupEncoder;

static void narrow_ranges(GroupEncoder *encoder, Groups groups, size_t first)
{
    GroupBatch *batch = &encoder->batch;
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

static void find_ranges(GroupEncoder *encoder, Groups groups, size_t first)
{
    encoder->kernels->extremes(groups, &encoder->batch, first);
    if (encoder->finder)
        narrow_ranges(encoder, groups, first);
}

/* Sets the scales and offsets of one batch, which starts at the span's scale number `first`. */
static void fit_batch(GroupEncoder *encoder, const float *weights, size_t count, size_t length,
                      QuantizedSpan *span, size_t first)
{
    Groups whole = {weights, length, count / length};
    Groups last = {weights + whole.count * length, count % length, count % length != 0};
    size_t groups = whole.count + last.count;
    GroupSpec spec = encoder->spec;
    GroupBatch *batch = &encoder->batch;

    find_ranges(encoder, whole, 0);
    find_ranges(encoder, last, whole.count);
    if (encoder->scheme->double_quant)
        double_quant_prepare(&spec, batch, groups);
    encoder->kernels->span(&spec, groups, batch);
    if (encoder->scheme->range == RANGE_MSE) {
        encoder->kernels->search(&spec, whole, batch, 0);
        encoder->kernels->search(&spec, last, batch, whole.count);
    }
    if (encoder->scheme->double_quant)
        double_quant_store(&spec, batch, groups, span, first / NESTED_BLOCK);
    memcpy(span->scales + first, batch->scales, groups * sizeof(float));
    memcpy(span->offsets + first, batch->offsets, groups * sizeof(float));
}

static size_t batch_size(const QuantScheme *scheme, size_t length)
{
    if (scheme->double_quant)
        return NESTED_BLOCK;
    /* Only the search needs a group for each lane. */
    size_t fewest = scheme->range == RANGE_MSE ? WIDEST_VECTOR : 1;
    return CLAMP(CACHED_WEIGHTS / length / fewest * fewest, fewest, NESTED_BLOCK);
}

/* Codes `count` weights from `start` on, while the same number `ahead` of them are fetched. */
static void encode_part(const GroupEncoder *encoder, Scaling scaling, const float *weights,
                        QuantizedSpan *span, size_t start, size_t count, size_t ahead)
{
    encoder->kernels->encode(&encoder->spec, scaling, weights + start, count, span->codes + start,
                             weights + MIN(start + ahead, span->count - count));
}

static void encode_runs(GroupEncoder *encoder, const float *weights, QuantizedSpan *span)
{
    size_t length = scheme_group_length(encoder->scheme, span->columns, span->count);
    size_t groups = batch_size(encoder->scheme, length);
    for (size_t first = 0; first * length < span->count; first += groups) {
        size_t start = first * length, count = MIN(groups * length, span->count - start);
        fit_batch(encoder, weights + start, count, length, span, first);
        Scaling scaling = {length, span->scales + first, span->offsets + first};
        encode_part(encoder, scaling, weights, span, start, count, count);
    }
}

static Scaling row_of_tiles(const QuantScheme *scheme, const QuantizedSpan *span, size_t row)
{
    size_t across = divide_up(span->columns, scheme->group);
    return (Scaling){scheme->group, span->scales + row / scheme->group * across, NULL};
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

static void encode_tiles(GroupEncoder *encoder, const float *weights, QuantizedSpan *span)
{
    size_t side = encoder->scheme->group, columns = span->columns, rows = span->count / columns;
    size_t stride = batch_size(encoder->scheme, side * side) * side, first = 0;
    g_autofree float *tiles = g_new(float, MIN(stride, columns) * MIN(side, rows));
    for (size_t top = 0; top < rows; top += side) {
        size_t height = MIN(side, rows - top);
        for (size_t left = 0; left < columns; left += stride) {
            size_t width = MIN(stride, columns - left);
            gather_tiles(weights + top * columns + left, height, columns, width, side, tiles);
            fit_batch(encoder, tiles, height * width, height * side, span, first);
            first += scheme_scale_count(encoder->scheme, width, height * width);
        }
        for (size_t row = top; row < top + height; row++)
            encode_part(encoder, row_of_tiles(encoder->scheme, span, row), weights, span,
                        row * columns, columns, side * columns);
    }
}

static Scaling shared_scaling(const QuantizedSpan *span)
{
    return (Scaling){span->count, &span->shared.scale, &span->shared.offset};
}

void groups_encode(const QuantScheme *scheme, const float *weights, QuantizedSpan *span)
{
    if (span->count == 0)
        return;
    GroupEncoder encoder = {
        .scheme = scheme, .kernels = group_kernels(), .spec = group_spec_of(scheme)};
    if (scheme->granularity == PER_TENSOR) {
        encode_part(&encoder, shared_scaling(span), weights, span, 0, span->count, 0);
        return;
    }
    encoder.finder = range_finder_new(scheme);
    (scheme->granularity == PER_TILE ? encode_tiles : encode_runs)(&encoder, weights, span);
    range_finder_free(encoder.finder);
}

static void decode_by_codebook(const QuantizedSpan *span, Scaling scaling, float *weights)
{
    for (size_t start = 0, group = 0; start < span->count; start += scaling.length, group++)
        for (size_t i = start; i < MIN(start + scaling.length, span->count); i++)
            weights[i] = span->codebook[span->codes[i]] * scaling.scales[group];
}

void groups_decode(const QuantScheme *scheme, const QuantizedSpan *span, float *weights)
{
    const GroupKernels *kernels = group_kernels();
    GroupSpec spec = group_spec_of(scheme);
    if (scheme->granularity == PER_TILE) {
        for (size_t start = 0, row = 0; start < span->count; start += span->columns, row++)
            kernels->decode(&spec, row_of_tiles(scheme, span, row), span->codes + start,
                            span->columns, weights + start);
        return;
    }
    Scaling scaling = {scheme_group_length(scheme, span->columns, span->count), span->scales,
                       span->offsets};
    if (scheme->granularity == PER_TENSOR)
        scaling = shared_scaling(span);
    if (span->codebook)
        decode_by_codebook(span, scaling, weights);
    else
        kernels->decode(&spec, scaling, span->codes, span->count, weights);
}
