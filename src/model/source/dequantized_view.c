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
} CodedView;

typedef struct {
    uint64_t serial; /* 0 while it holds nothing */
    CodedStore store;
    Coded coded;
} Span;

/* The spans that a thread unpacked last. A quantum can be far longer than a read, and the next read
 * usually wants more of it. There are two, since a comparison reads two layers in turn. */
typedef struct {
    Span newer, older;
} Recent;

static void recent_free(void *data)
{
    Recent *recent = data;
    coded_store_clear(&recent->newer.store);
    coded_store_clear(&recent->older.store);
    g_free(recent);
}

/* The thread's span of that view, or else the one to reuse. */
static Span *recent_span(uint64_t serial)
{
    static GPrivate key = G_PRIVATE_INIT(recent_free);
    if (!g_private_get(&key))
        g_private_set(&key, g_new0(Recent, 1));
    Recent *recent = g_private_get(&key);
    if (recent->newer.serial != serial)
        *recent = (Recent){recent->older, recent->newer};
    return &recent->newer;
}

/* A span that holds weight `first`, and perhaps more of those before `end`. */
static const Coded *unpacked(const CodedView *self, uint64_t first, uint64_t end, GError **error)
{
    Span *recent = recent_span(self->serial);
    Coded *coded = &recent->coded;
    if (recent->serial == self->serial && first >= coded->first &&
        first < coded->first + coded->count)
        return coded;

    const StoredLayer *layer = self->layer;
    uint64_t start = first - first % layer->quantum;
    uint64_t last = MIN(end, first + PIECE) - 1;
    uint64_t stop =
        MIN(last - last % layer->quantum + layer->quantum, shape_elements(&layer->shape));
    recent->serial = 0;
    *coded = coded_in(&recent->store, &layer->coding, self->view.columns, start, stop - start);
    coded->shared = layer->shared;
    if (!layer->format->unpack(layer, coded, error))
        return NULL;
    recent->serial = self->serial;
    return coded;
}

/* Decodes at most `wanted` weights after the first `skipped` of the span, and says how many. */
static size_t decode_some(const Coding *coding, const Coded *coded, size_t skipped, size_t wanted,
                          float *weights)
{
    size_t quantum = coding_quantum(coding, coded->columns);
    size_t lead = skipped % quantum, left = coded->count - skipped;
    size_t whole = wanted >= left ? left : wanted - wanted % quantum;
    if (lead == 0 && whole > 0) {
        Coded part = coded_within(coded, coding, skipped, whole);
        coding_decode(coding, &part, weights);
        return whole;
    }
    Coded part = coded_within(coded, coding, skipped - lead, MIN(quantum, lead + left));
    g_autofree float *all = g_new(float, part.count);
    coding_decode(coding, &part, all);
    size_t count = MIN(wanted, part.count - lead);
    memcpy(weights, all + lead, count * sizeof *weights);
    return count;
}

static bool read_coded(const View *view, uint64_t first_row, size_t rows, float *weights,
                       GError **error)
{
    const CodedView *self = (const CodedView *)view;
    uint64_t first = first_row * view->columns, end = first + rows * view->columns;
    for (uint64_t at = first; at < end;) {
        const Coded *coded = unpacked(self, at, end, error);
        if (!coded)
            return false;
        at += decode_some(&self->layer->coding, coded, at - coded->first, end - at,
                          weights + (at - first));
    }
    return true;
}

View *view_new_coded(const StoredLayer *layer)
{
    static _Atomic uint64_t views_made;
    CodedView *self = g_new(CodedView, 1);
    view_init(&self->view, read_coded, &layer->shape, type_get(TYPE_F32));
    self->view.stored_type = layer->coding.type;
    self->layer = layer;
    self->serial = atomic_fetch_add(&views_made, 1) + 1;
    return &self->view;
}
