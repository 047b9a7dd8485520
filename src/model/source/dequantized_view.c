#include "model/source/dequantized_view.h"

#include "formats/format.h"

#include <stdatomic.h>
#include <string.h>

/* Codes that are unpacked at once, unless the layer's quantum is longer. */
enum { PIECE = 1 << 17 };

typedef struct {
    View view;
    const StoredLayer *layer;
    uint64_t serial; /* unlike an address, never used again */
} DequantizedView;

typedef struct {
    uint64_t serial; /* 0 while it holds nothing */
    SpanBuffer store;
    QuantizedSpan coded;
} UnpackedSpan;

/* The spans that a thread unpacked last. A quantum can be far longer than a read, and the next read
 * usually wants more of it. There are two, since a comparison reads two layers in turn. */
typedef struct {
    UnpackedSpan newer, older;
} RecentSpans;

static void recent_free(void *data)
{
    RecentSpans *recent = data;
    span_buffer_clear(&recent->newer.store);
    span_buffer_clear(&recent->older.store);
    g_free(recent);
}

/* The thread's span of that view, or else the one to reuse. */
static UnpackedSpan *recent_span(uint64_t serial)
{
    static GPrivate key = G_PRIVATE_INIT(recent_free);
    if (!g_private_get(&key))
        g_private_set(&key, g_new0(RecentSpans, 1));
    RecentSpans *recent = g_private_get(&key);
    if (recent->newer.serial != serial)
        *recent = (RecentSpans){recent->older, recent->newer};
    return &recent->newer;
}

/* A span that holds weight `first`, and perhaps more of those before `end`. */
static const QuantizedSpan *unpacked(const DequantizedView *self, uint64_t first, uint64_t end,
                                     GError **error)
{
    UnpackedSpan *recent = recent_span(self->serial);
    QuantizedSpan *coded = &recent->coded;
    if (recent->serial == self->serial && first >= coded->first &&
        first < coded->first + coded->count)
        return coded;

    const StoredLayer *layer = self->layer;
    uint64_t start = first - first % layer->span_unit;
    uint64_t last = MIN(end, first + PIECE) - 1;
    uint64_t stop =
        MIN(last - last % layer->span_unit + layer->span_unit, shape_elements(&layer->shape));
    recent->serial = 0;
    *coded =
        span_in_buffer(&recent->store, &layer->scheme, self->view.columns, start, stop - start);
    coded->shared = layer->shared;
    if (!layer->format->unpack(layer, coded, error))
        return NULL;
    recent->serial = self->serial;
    return coded;
}

/* Decodes at most `wanted` weights after the first `skipped` of the span, and says how many. */
static size_t decode_some(const QuantScheme *scheme, const QuantizedSpan *coded, size_t skipped,
                          size_t wanted, float *weights)
{
    size_t quantum = scheme_span_unit(scheme, coded->columns);
    size_t lead = skipped % quantum, left = coded->count - skipped;
    size_t whole = wanted >= left ? left : wanted - wanted % quantum;
    if (lead == 0 && whole > 0) {
        QuantizedSpan part = span_part(coded, scheme, skipped, whole);
        scheme_decode(scheme, &part, weights);
        return whole;
    }
    QuantizedSpan part = span_part(coded, scheme, skipped - lead, MIN(quantum, lead + left));
    g_autofree float *all = g_new(float, part.count);
    scheme_decode(scheme, &part, all);
    size_t count = MIN(wanted, part.count - lead);
    memcpy(weights, all + lead, count * sizeof *weights);
    return count;
}

static bool read_coded(const View *view, uint64_t first_row, size_t rows, float *weights,
                       GError **error)
{
    const DequantizedView *self = (const DequantizedView *)view;
    uint64_t first = first_row * view->columns, end = first + rows * view->columns;
    for (uint64_t at = first; at < end;) {
        const QuantizedSpan *coded = unpacked(self, at, end, error);
        if (!coded)
            return false;
        at += decode_some(&self->layer->scheme, coded, at - coded->first, end - at,
                          weights + (at - first));
    }
    return true;
}

View *view_new_dequantized(const StoredLayer *layer)
{
    static _Atomic uint64_t views_made;
    DequantizedView *self = g_new(DequantizedView, 1);
    view_init(&self->view, read_coded, &layer->shape, type_get(TYPE_F32));
    self->view.stored_type = layer->scheme.type;
    self->layer = layer;
    self->serial = atomic_fetch_add(&views_made, 1) + 1;
    return &self->view;
}
