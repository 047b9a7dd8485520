#include "model/tiled.h"

#include <string.h>

typedef struct {
    View view;
    const View *source;
    HeadTiling tiling;
} TiledView;

static size_t source_head(const HeadTiling *tiling, size_t head)
{
    return head % tiling->keys * (tiling->heads / tiling->keys) + head / tiling->keys;
}

static bool read_rows(const View *view, uint64_t first_row, size_t rows, float *weights,
                      GError **error)
{
    const TiledView *self = (const TiledView *)view;
    size_t width = self->tiling.head_width;
    uint64_t start = view->rows - self->tiling.heads * width;
    for (size_t done = 0, count; done < rows; done += count) {
        uint64_t row = first_row + done, from = row, run = start - row;
        if (row >= start) {
            size_t within = (row - start) % width;
            from = start + source_head(&self->tiling, (row - start) / width) * width + within;
            run = width - within;
        }
        count = MIN(rows - done, run);
        if (!view_read(self->source, from, count, weights + done * view->columns, error))
            return false;
    }
    return true;
}

static bool read_columns(const View *view, uint64_t first_row, size_t rows, float *weights,
                         GError **error)
{
    const TiledView *self = (const TiledView *)view;
    size_t width = self->tiling.head_width, count = self->tiling.heads * width;
    if (!view_read(self->source, first_row, rows, weights, error))
        return false;
    g_autofree float *grouped = g_new(float, count);
    for (size_t row = 0; row < rows; row++) {
        float *heads = weights + (row + 1) * view->columns - count;
        memcpy(grouped, heads, count * sizeof *heads);
        for (size_t head = 0; head < self->tiling.heads; head++)
            memcpy(heads + head * width, grouped + source_head(&self->tiling, head) * width,
                   width * sizeof *heads);
    }
    return true;
}

View *view_new_tiled(const View *source, HeadTiling tiling)
{
    TiledView *self = g_new(TiledView, 1);
    view_init(&self->view, tiling.columns ? read_columns : read_rows, &source->shape, source->type);
    self->view.stored_type = source->stored_type;
    self->view.stored_bytes = view_stored_bytes(source);
    self->source = source;
    self->tiling = tiling;
    return &self->view;
}
