/* The one way to read weights: some rows of a tensor, as floats. Views stack on one another to
 * transpose, permute or shift, and any thread may read them. */
#pragma once

#include "formats/parts.h"

/* Longer rows are refused, so that a few rows always fit in memory. */
enum { VIEW_MAX_COLUMNS = 1 << 22 };

typedef struct View View;
typedef bool ViewRead(const View *view, uint64_t first_row, size_t rows, float *weights,
                      GError **error);

typedef bool ViewReadStored(const View *view, uint64_t first_row, size_t rows, void *bytes,
                            GError **error);

/* Consecutive elements of a view, counted in the flattened tensor. */
typedef struct {
    const View *view;
    uint64_t first, count;
} ViewRun;
/* The longest run of the view underneath that holds the elements from `first` on. */
typedef ViewRun ViewLocate(const View *view, uint64_t first);

/* A kind of view embeds this as its first member. Every view is one allocation, freed with
 * g_free, and borrows the view or file under it. */
struct View {
    ViewRead *read;
    Shape shape;
    /* A vector has a row for each element (or block), so that it can be sliced like a matrix.
     * An empty tensor has no rows. */
    uint64_t rows;
    size_t columns;
    const Type *type; /* the narrowest type that holds these values exactly */
    /* The type in the source's file. It differs from `type`, which is then F32, for a quantized
     * layer and for a tensor that a LoRA has changed. */
    const Type *stored_type;
    /* The view's share of the source's bytes, or 0 if stored_type or `layer` tells that. */
    uint64_t stored_bytes;
    /* Set only where the view is a source's quantized layer, unchanged. */
    const StoredLayer *layer;
    /* Set only where the rows lie in a file as they are, in that type, and so can be copied. */
    const Input *input;
    uint64_t offset;
    /* Set in their place where the rows can be copied, but lie in the files in another order. */
    ViewReadStored *read_stored;
    /* Set only where the view picks or rearranges values, and changes none. */
    ViewLocate *locate;
};

/* Fills the common part of a new kind of view. */
void view_init(View *view, ViewRead *read, const Shape *shape, const Type *type);

/* A tensor as its file holds it. Reading fails, naming the type, if that has no decoder. */
View *view_new_stored(const Input *input, const StoredTensor *stored);

static inline bool view_read(const View *view, uint64_t first_row, size_t rows, float *weights,
                             GError **error)
{
    return view->read(view, first_row, rows, weights, error);
}

/* The bytes that the view's weights take in the source, with a quantized layer's scales. */
uint64_t view_stored_bytes(const View *view);

/* Whether a type is I32 or I64, whose views read as floats: exactly, up to 2^24. */
bool type_is_index(const Type *type);
/* The exact values of some rows, for a view of such a type that has an input. */
bool view_read_indices(const View *view, uint64_t first_row, size_t rows, int64_t *indices,
                       GError **error);

/* Follows up to `count` elements through the views that only rearrange, as far as they stay
 * together. */
ViewRun view_trace(const View *view, uint64_t first, uint64_t count);

/* Whether its rows can be had in view->type without encoding them. */
static inline bool view_can_copy(const View *view)
{
    return view->input || view->read_stored;
}

/* The stored bytes of some rows, for a view that can be copied. */
bool view_read_stored(const View *view, uint64_t first_row, size_t rows, void *bytes,
                      GError **error);
