#include "encode/encoding.h"

#include "base/integers.h"
#include "container/tensor_name.h"
#include "encode/round_trip.h"
#include "encode/row_sample.h"
#include "encode/small_lora.h"
#include "formats/parts.h"
#include "model/fetch.h"
#include "model/side_scales.h"
#include "quant/codec.h"
#include "quant/scaled/range_observer.h"
#include "quant/scaled/tensor_scale.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { OBSERVED_ROWS = 32, PIECE_WEIGHTS = 1 << 15 };

G_DEFINE_AUTOPTR_CLEANUP_FUNC(RangeObserver, range_observer_free)

float infinities_peak(const char *name, const View *view, const float *values, size_t count)
{
    float peak = codec_peak(values, count);
    if (isfinite(peak) || name_is_parameter(name, view->shape.rank))
        return peak;
    peak = 0;
    for (size_t i = 0; i < count; i++) {
        if (isnan(values[i]))
            return NAN;
        if (!isinf(values[i]))
            peak = fmaxf(peak, fabsf(values[i]));
    }
    return peak;
}

void infinities_hide(const char *name, const View *view, Scratch *scratch, size_t count)
{
    if (name_is_parameter(name, view->shape.rank))
        return;
    for (size_t i = 0; i < count; i++) {
        if (isinf(scratch->weights[i]) && scratch->weights[i] == scratch->decoded[i]) {
            scratch->weights[i] = scratch->decoded[i] = 0;
            scratch->held = NULL;
        }
    }
}

bool encoding_is_lossless(const View *view, const Type *type)
{
    return type == view->type ||
           (type == type_get(TYPE_F32) && view->type->block_bytes <= 4 * view->type->block_length);
}

static char *describe_position(const Shape *shape, uint64_t element)
{
    GString *position = g_string_new("]");
    for (unsigned i = shape->rank; i-- > 0; element /= shape->dims[i])
        g_string_prepend(position,
                         text_short("%s%" PRIu64, i ? ", " : "", element % shape->dims[i]).text);
    return g_string_free(g_string_prepend_c(position, '['), FALSE);
}

bool encoding_refuse_not_finite(const Model *model, const char *name, const View *view,
                                GError **error)
{
    /* People look for the value in the source, whose rows may lie in another order. */
    const Tensor *source = model_find(model, name);
    if (source)
        view = source->view;

    if (model_is_remote(model)) {
        status_set(error, STATUS_CORRUPT,
                   "%s: %s holds NaN or infinite values; try another revision", model->path, name);
        return false;
    }
    uint64_t count = 0, first = 0;
    for (uint64_t number = 0; number < slice_count(view); number++) {
        Slice slice = slice_at(view, number);
        g_autofree float *weights = g_new(float, slice.rows * view->columns);
        if (!view_read(view, slice.first_row, slice.rows, weights, error))
            return false;
        for (size_t i = 0; i < slice.rows * view->columns; i++)
            if (!isfinite(weights[i]) && count++ == 0)
                first = slice.first_row * view->columns + i;
    }
    g_autofree char *position = describe_position(&view->shape, first);
    status_set(error, STATUS_CORRUPT,
               "%s: %s holds %" PRIu64 " NaN or infinite value%s, the first at %s; export "
               "the model again in BF16 or F32, or take an earlier checkpoint",
               view->input ? view->input->path : model->path, name, count, text_plural(count),
               position);
    return false;
}

static bool check_range(const TensorEncoding *encoding, const float *weights, size_t count,
                        bool copied, GError **error)
{
    const Model *model = encoding->encoder->export->model;
    const ExportTensor *tensor = encoding->tensor;
    const Type *type = encoding->storage.type;
    float peak = infinities_peak(tensor->source_name, tensor->view, weights, count);
    if (!isfinite(peak))
        return encoding_refuse_not_finite(model, tensor->source_name, tensor->view, error);
    /* Only a float type can hold a buffer's infinities. */
    if (type->kind != TYPE_KIND_FLOAT &&
        !name_is_parameter(tensor->source_name, tensor->view->shape.rank))
        peak = codec_peak(weights, count);
    float largest = round_trip_largest(&encoding->storage);
    if (copied || (isfinite(peak) && peak <= largest))
        return true;
    status_set(error, STATUS_OUT_OF_RANGE,
               "%s: %s holds a weight of %g, and %s holds at most %g; give that tensor "
               "BF16 or F32 with --set, or --exclude it",
               model->path, tensor->source_name, (double)peak, type->name, (double)largest);
    return false;
}

static bool needs_shared_scales(const TensorStorage *storage)
{
    return storage->finds_scale || (storage->type->kind == TYPE_KIND_SCALED && !storage->copied &&
                                    range_observer_need(&storage->scheme) != OBSERVE_NOTHING);
}

/* Finds encoding->shared by passes over the tensor, or over a sample of its rows. */
static bool observe_tensor(TensorEncoding *encoding, Scratch *scratch, GError **error)
{
    QuantScheme nvfp4 = e2m1_scheme(type_get(TYPE_SCALED_NVFP4), RANGE_MSE);
    const QuantScheme *scheme = encoding->storage.finds_scale ? &nvfp4 : &encoding->storage.scheme;
    bool sampled = encoding->encoder->remote_sampling &&
                   !sample_is_whole(encoding->encoder, encoding->tensor->view);
    const View *view =
        sampled ? encoding->tensor->view : encoder_view(encoding->tensor, scheme->type);
    bool whole = range_observer_need(scheme) == OBSERVE_ALL;
    uint64_t slices = whole ? slice_count(view) : MIN(view->rows, OBSERVED_ROWS);
    if (sampled)
        slices = sample_run_count(encoding);
    g_autoptr(RangeObserver) observer = range_observer_new(scheme);
    scratch->held = NULL;
    do {
        for (uint64_t i = 0; i < slices; i++) {
            Slice slice = whole ? slice_at(view, i) : (Slice){view->rows * i / slices, 1};
            if (sampled)
                slice = sample_run_at(encoding, i);
            size_t count = slice.rows * view->columns;
            scratch_reserve(scratch, count);
            if (!small_lora_read_observed(encoding, view, slice, scratch->weights, error) ||
                !check_range(encoding, scratch->weights, count, false, error))
                return false;
            range_observer_add(observer, scratch->weights, count);
        }
    } while (!range_observer_finish(observer, &encoding->shared));
    return true;
}

static bool find_shared(TensorEncoding *encoding, Encoder *encoder, Scratch *scratch,
                        GError **error)
{
    /* Two threads that miss at once both find the same answer. Over the network they take turns,
     * so that only one of them reads the tensor for it. */
    static GMutex network;
    bool is_streamed = !encoder->remote_sampling && model_is_remote(encoder->export->model);
    G_GNUC_UNUSED g_autoptr(GMutexLocker) turn = is_streamed ? g_mutex_locker_new(&network) : NULL;
    const Type *type = encoding->storage.type;
    SharedScales *shared = &encoding->shared;
    if (encoder_recall(encoder, encoder->shared_scales, encoding->tensor, type, shared,
                       sizeof *shared))
        return true;
    if (!observe_tensor(encoding, scratch, error))
        return false;
    encoder_remember(encoder, encoder->shared_scales, encoding->tensor, type, shared,
                     sizeof *shared);
    return true;
}

/* vLLM keeps one of NVFP4's upper scales for the layers that it multiplies as one matrix, so they
 * all take the greatest. Those are siblings; a ring of experts holds many such sets. */
static bool share_with_fused(TensorEncoding *encoding, Encoder *encoder, Scratch *scratch,
                             GError **error)
{
    const ExportTensor *own = encoding->tensor;
    const char *dot = own->next_fused ? strrchr(own->module, '.') : NULL;
    size_t parent = dot ? (size_t)(dot + 1 - own->module) : 0;
    TensorEncoding other = *encoding;
    for (other.tensor += own->next_fused; other.tensor != own;
         other.tensor += other.tensor->next_fused) {
        if (strncmp(other.tensor->module, own->module, parent) != 0 ||
            other.tensor->view->columns != own->view->columns)
            continue;
        if (!small_lora_find(&other, encoder, error) ||
            !find_shared(&other, encoder, scratch, error))
            return false;
        encoding->shared.scale = MAX(encoding->shared.scale, other.shared.scale);
    }
    return true;
}

bool encoding_start(TensorEncoding *encoding, Encoder *encoder, size_t tensor, const Type *type,
                    Scratch *scratch, GError **error)
{
    const ExportTensor *source = &encoder->export->tensors[tensor];
    *encoding = (TensorEncoding){.encoder = encoder,
                                 .tensor = source,
                                 .storage = encoder_storage(&encoder->target, source, type),
                                 .span_unit = encoder_view(source, type)->columns};
    g_assert(encoding->storage.fits);
    if (type->kind == TYPE_KIND_SCALED && !encoding->storage.copied)
        encoding->span_unit = scheme_span_unit(&encoding->storage.scheme, encoding->span_unit);
    if (!small_lora_find(encoding, encoder, error))
        return false;
    if (!needs_shared_scales(&encoding->storage))
        return true;
    return find_shared(encoding, encoder, scratch, error) &&
           (!scheme_is_nvfp4(&encoding->storage.scheme) ||
            share_with_fused(encoding, encoder, scratch, error));
}

static const ImatrixEntry *entry_of(const TensorEncoding *encoding)
{
    const Imatrix *imatrix = encoding->encoder->imatrix;
    return imatrix && encoding->storage.type->kind == TYPE_KIND_QUANTIZED
               ? imatrix_find(imatrix, encoding->tensor->name)
               : NULL;
}

/* Each expert of a stack has its own importance. Reads that of the slice's row `done`, from the
 * entry or else the tensor, and returns how many rows from there share it; 0 on failure. */
static size_t read_importance(const TensorEncoding *encoding, const ImatrixEntry *entry,
                              Slice slice, size_t done, Scratch *scratch, GError **error)
{
    const View *view = encoding->tensor->view;
    const View *own = encoding->tensor->importance;
    uint64_t expert_rows = view->rows / ((entry ? entry->length : own->rows) / view->columns);
    uint64_t row = slice.first_row + done, expert = row / expert_rows;
    bool read =
        entry ? imatrix_read(encoding->encoder->imatrix, entry, expert, view->columns,
                             scratch->importance, error)
              : view_read(own, expert * view->columns, view->columns, scratch->importance, error);
    return read ? MIN(slice.rows - done, expert_rows - row % expert_rows) : 0;
}

static bool weigh_errors(const TensorEncoding *encoding, Slice slice, Scratch *scratch,
                         ErrorStats *stats, GError **error)
{
    const ImatrixEntry *entry = entry_of(encoding);
    size_t columns = encoding->tensor->view->columns;
    for (size_t done = 0, rows; entry && done < slice.rows; done += rows) {
        rows = read_importance(encoding, entry, slice, done, scratch, error);
        if (rows == 0)
            return false;
        stats_add_weighted(stats, scratch->weights + done * columns,
                           scratch->decoded + done * columns, scratch->importance, rows, columns);
    }
    return true;
}

static bool encode_blocks(const TensorEncoding *encoding, Slice slice, Scratch *scratch,
                          GError **error)
{
    const View *view = encoding->tensor->view;
    const Type *type = encoding->storage.type;
    const PrecomputedCodes *precomputed = encoding->tensor->codes;
    if (precomputed)
        return precomputed->read_blocks(precomputed, slice.first_row, slice.rows, scratch->blocks,
                                        error);
    const float *weights = tensor_scale_remove(encoding->shared.scale, scratch->weights,
                                               slice.rows * view->columns, scratch->decoded);
    const ImatrixEntry *entry = entry_of(encoding);
    if (!entry && !encoding->tensor->importance) {
        codec_encode(type, weights, slice.rows, view->columns, NULL, scratch->blocks);
        return true;
    }

    for (size_t done = 0, rows; done < slice.rows; done += rows) {
        rows = read_importance(encoding, entry, slice, done, scratch, error);
        if (rows == 0)
            return false;
        codec_encode(type, weights + done * view->columns, rows, view->columns, scratch->importance,
                     (char *)scratch->blocks + type_bytes(type, done * view->columns));
    }
    return true;
}

void encoding_decode_blocks(const TensorEncoding *encoding, size_t count, Scratch *scratch)
{
    codec_decode(encoding->storage.type, scratch->blocks, count, scratch->decoded);
    tensor_scale_apply(encoding->shared.scale, scratch->decoded, count);
}

static bool run_blocks(const TensorEncoding *encoding, Slice slice, Scratch *scratch,
                       ErrorStats *stats, GError **error)
{
    const View *view = encoding->tensor->view;
    const Type *type = encoding->storage.type;
    size_t count = slice.rows * view->columns;
    scratch_reserve(scratch, count);

    bool copied = type == view->type && view_can_copy(view);
    if (copied) {
        scratch->held = NULL;
        if (!view_read_stored(view, slice.first_row, slice.rows, scratch->blocks, error))
            return false;
        if (!type_can_decode(type))
            return true;
        if (!side_scales_of(view))
            codec_decode(type, scratch->blocks, count, scratch->weights);
        else if (!view_read(view, slice.first_row, slice.rows, scratch->weights, error))
            return false;
    } else if (!scratch_read(scratch, view, slice, error)) {
        return false;
    }
    /* The only integers that are not copied are indices, narrowed to I32. */
    if (type->kind == TYPE_KIND_OTHER) {
        for (size_t i = 0; i < count; i++)
            ((int32_t *)scratch->blocks)[i] = (int32_t)scratch->weights[i];
        return true;
    }
    if (!check_range(encoding, scratch->weights, count, copied, error) ||
        (!copied && !encode_blocks(encoding, slice, scratch, error)) ||
        !small_lora_correct_blocks(encoding, slice, scratch, error))
        return false;

    if (!stats)
        return true;
    if (copied)
        memcpy(scratch->decoded, scratch->weights, count * sizeof(float));
    else
        encoding_decode_blocks(encoding, count, scratch);
    infinities_hide(encoding->tensor->source_name, view, scratch, count);
    stats_add(stats, scratch->weights, scratch->decoded, slice.rows, view->columns);
    return copied || weigh_errors(encoding, slice, scratch, stats, error);
}

static bool run_piece(const TensorEncoding *encoding, QuantizedSpan *piece, Scratch *scratch,
                      ErrorStats *stats, GError **error)
{
    const QuantScheme *scheme = &encoding->storage.scheme;
    const View *view = encoder_view(encoding->tensor, scheme->type);
    size_t columns = view->columns, lead = piece->first % columns;
    size_t rows = divide_up(lead + piece->count, columns);
    scratch_reserve(scratch, rows * columns);
    float *weights = scratch->weights + lead;
    if (!view_read(view, piece->first / columns, rows, scratch->weights, error) ||
        !check_range(encoding, weights, piece->count, false, error))
        return false;
    const PrecomputedCodes *precomputed = encoding->tensor->codes;
    if (precomputed ? !precomputed->read_span(precomputed, piece, error)
                    : !small_lora_encode_span(encoding, weights, piece, error))
        return false;
    if (!stats)
        return true;

    memmove(scratch->weights, weights, piece->count * sizeof *weights);
    scheme_decode(scheme, piece, scratch->decoded);
    bool whole_rows = piece->count == rows * columns;
    stats_add(stats, scratch->weights, scratch->decoded, whole_rows ? rows : 1,
              whole_rows ? columns : piece->count);
    return true;
}

/* A span is encoded in pieces that stay near the core. One that is measured is not cut below the
 * slice's size, so that a sample's values are all left in the scratch. */
static bool run_scaled(const TensorEncoding *encoding, Slice slice, Scratch *scratch,
                       ErrorStats *stats, GError **error)
{
    const QuantScheme *scheme = &encoding->storage.scheme;
    const View *view = encoding->tensor->view;
    size_t columns = encoder_view(encoding->tensor, scheme->type)->columns;
    uint64_t total = view->rows * view->columns, start = slice.first_row * view->columns;
    uint64_t length = slice.rows * view->columns;
    uint64_t first = MIN(round_up(start, encoding->span_unit), total);
    size_t count = MIN(round_up(start + length, encoding->span_unit), total) - first;
    scratch->span = span_in_buffer(&scratch->store, scheme, columns, first, count);
    scratch->span.shared = encoding->shared;
    scratch->span.shared.input_scale = encoding->tensor->input_scale;

    size_t step =
        round_up(stats ? length : MIN(length, PIECE_WEIGHTS), scheme_span_unit(scheme, columns));
    for (size_t done = 0; done < count; done += step) {
        QuantizedSpan piece = span_part(&scratch->span, scheme, done, MIN(step, count - done));
        if (!run_piece(encoding, &piece, scratch, stats, error))
            return false;
    }
    return true;
}

/* A source's layer that is copied loses nothing, but is read for its statistics. */
static bool run_copied_layer(const TensorEncoding *encoding, Slice slice, Scratch *scratch,
                             ErrorStats *stats, GError **error)
{
    const View *view = encoding->tensor->view;
    size_t count = slice.rows * view->columns;
    if (!stats)
        return true;
    scratch_reserve(scratch, count);
    if (!view_read(view, slice.first_row, slice.rows, scratch->weights, error) ||
        !check_range(encoding, scratch->weights, count, true, error))
        return false;
    memcpy(scratch->decoded, scratch->weights, count * sizeof(float));
    stats_add(stats, scratch->weights, scratch->decoded, slice.rows, view->columns);
    return true;
}

bool encoding_run(const TensorEncoding *encoding, Slice slice, Scratch *scratch, ErrorStats *stats,
                  GError **error)
{
    if (encoding->storage.type->kind != TYPE_KIND_SCALED)
        return run_blocks(encoding, slice, scratch, stats, error);
    scratch->held = NULL;
    return (encoding->storage.copied ? run_copied_layer : run_scaled)(encoding, slice, scratch,
                                                                      stats, error);
}
