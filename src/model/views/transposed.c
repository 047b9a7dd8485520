/* The view that transposes a matrix, or each matrix of a stack.
 *
 * A slice of the transpose is a few columns of the source, and so a few bytes from each of
 * thousands of rows. A system call for each would take ten times as long as the encoding.
 * Neighbouring slices therefore share a cache of tiles, which are wider than they are:
 *
 *              band 0     band 1
 *            +----------+----------+--
 *     tile 0 |   |//|   |          |      TILE_ROWS rows of BAND_BYTES
 *     tile 1 |   |//|   |          |
 *                 slice
 *
 * The cache holds two bands, since threads take slices in order. */
#include "model/views/transforms.h"

#include "base/integers.h"
#include "base/path.h"
#include "quant/codec.h"
#include "quant/simd/lanes.h"

#include <pthread.h>
#include <string.h>

enum {
    TILE_ROWS = 32, /* two cache lines of each transposed row */
    BAND_BYTES = 2048,
    TILE_STRIDE = BAND_BYTES + 64, /* so that a tile's rows do not compete for the same lines */
    MAX_CACHED_TILES = 512,        /* in a band */
    MIN_CACHED_WEIGHTS = 1 << 16,  /* fewer are a sample, whose neighbours nobody will read */
    SKIP_WORTH_A_CALL = 4096 /* bytes that take about as long to copy as a system call takes */
};

typedef struct {
    View view;
    const View *source;
} TransposedView;

/* Where a tile's bytes are from. It names the file by more than its address, which may be reused.
 */
typedef struct {
    uint64_t device, inode;
    FileStamp stamp;
    uint64_t offset, row_bytes, rows, width;
} TileOrigin;

typedef struct {
    pthread_mutex_t lock;
    TileOrigin origin; /* all zeros while it holds nothing */
    char *bytes;
} ColumnTile;

static ColumnTile cached_tiles[2][MAX_CACHED_TILES];

static void init_locks(void)
{
    for (size_t band = 0; band < G_N_ELEMENTS(cached_tiles); band++)
        for (size_t i = 0; i < MAX_CACHED_TILES; i++)
            pthread_mutex_init(&cached_tiles[band][i].lock, NULL);
}

/* Some columns of up to TILE_ROWS rows of a stored tensor. */
typedef struct {
    const View *source;
    uint64_t first_row;
    size_t rows;
    size_t first_byte, width; /* in bytes, within a row */
} StoredColumns;

static bool read_stored(StoredColumns part, char *bytes, size_t stride, GError **error)
{
    const View *source = part.source;
    for (size_t i = 0; i < part.rows; i++) {
        uint64_t at = type_bytes(source->type, (part.first_row + i) * source->columns);
        if (!input_read(source->input, source->offset + at + part.first_byte, bytes + i * stride,
                        part.width, error))
            return false;
    }
    return true;
}

/* The caller has the tile's lock. */
static bool load_tile(ColumnTile *tile, StoredColumns part, GError **error)
{
    const struct stat *file = &part.source->input->identity;
    uint64_t row_bytes = type_bytes(part.source->type, part.source->columns);
    TileOrigin origin = {(uint64_t)file->st_dev,
                         (uint64_t)file->st_ino,
                         path_stamp_written(file),
                         part.source->offset + part.first_row * row_bytes + part.first_byte,
                         row_bytes,
                         part.rows,
                         part.width};
    if (memcmp(&tile->origin, &origin, sizeof origin) == 0)
        return true;
    if (!tile->bytes)
        tile->bytes = g_malloc((size_t)TILE_ROWS * TILE_STRIDE);
    bool done = read_stored(part, tile->bytes, TILE_STRIDE, error);
    tile->origin = done ? origin : (TileOrigin){0};
    return done;
}

/* `part` is in the tiles of that `number`, within matrix `matrix`. */
static bool read_cached(StoredColumns part, uint64_t matrix, size_t number, char *bytes,
                        GError **error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init_locks);
    size_t row_bytes = type_bytes(part.source->type, part.source->columns);
    for (size_t done = 0, count; done < part.width; done += count) {
        size_t band = (part.first_byte + done) / BAND_BYTES;
        size_t within = (part.first_byte + done) % BAND_BYTES;
        count = MIN(part.width - done, BAND_BYTES - within);
        StoredColumns whole = part;
        whole.first_byte = band * BAND_BYTES;
        whole.width = MIN(BAND_BYTES, row_bytes - whole.first_byte);

        ColumnTile *tile =
            &cached_tiles[(matrix * divide_up(row_bytes, BAND_BYTES) + band) % 2][number];
        pthread_mutex_lock(&tile->lock);
        bool loaded = load_tile(tile, whole, error);
        for (size_t i = 0; loaded && i < part.rows; i++)
            memcpy(bytes + i * part.width + done, tile->bytes + i * TILE_STRIDE + within, count);
        pthread_mutex_unlock(&tile->lock);
        if (!loaded)
            return false;
    }
    return true;
}

/* from: [rows, columns], to: [columns, rows] */
static void transpose(const float *restrict from, size_t from_stride, size_t rows, size_t columns,
                      float *restrict to, size_t to_stride)
{
    size_t in_quads = rows == TILE_ROWS ? columns / 4 * 4 : 0;
    for (size_t column = 0; column < in_quads; column += 4) {
        /* Rows that are a page apart compete for the same lines, so each is written in one go. */
        Words runs[4][TILE_ROWS / 4];
        for (size_t quad = 0; quad < TILE_ROWS / 4; quad++) {
            Words in[4], out[4];
            UNROLLED
            for (size_t i = 0; i < 4; i++)
                memcpy(&in[i], from + (4 * quad + i) * from_stride + column, sizeof in[i]);
            transpose_quads(in, out);
            UNROLLED
            for (size_t i = 0; i < 4; i++)
                runs[i][quad] = out[i];
        }
        for (size_t i = 0; i < 4; i++)
            memcpy(to + (column + i) * to_stride, runs[i], sizeof runs[i]);
    }
    for (size_t column = in_quads; column < columns; column++)
        for (size_t row = 0; row < rows; row++)
            to[column * to_stride + row] = from[row * from_stride + column];
}

/* The wanted rows are columns of one matrix of the source. Where that lies in a file, only those
 * columns are read, unless that would save little. */
static bool read_columns(const View *view, uint64_t matrix, size_t first, size_t count,
                         float *weights, GError **error)
{
    const View *source = ((const TransposedView *)view)->source;
    const Type *type = source->type;
    size_t height = view->columns, tiles = divide_up(height, TILE_ROWS);
    bool cached = source->input && !input_is_remote(source->input) && tiles <= MAX_CACHED_TILES &&
                  count * height >= MIN_CACHED_WEIGHTS;
    bool narrow =
        cached || (source->input && type_bytes(type, source->columns - count) >= SKIP_WORTH_A_CALL);
    size_t stride = narrow ? count : source->columns;
    g_autofree float *tile = g_new(float, TILE_ROWS *stride);
    g_autofree char *bytes = narrow ? g_malloc(type_bytes(type, TILE_ROWS * count)) : NULL;

    /* Each slice of a band starts at another tile, so that threads share the loading. */
    size_t start = cached ? type_bytes(type, first) % BAND_BYTES * tiles / BAND_BYTES : 0;
    for (size_t i = 0; i < tiles; i++) {
        size_t number = (start + i) % tiles, row = number * TILE_ROWS;
        StoredColumns part = {source, matrix * height + row, MIN(TILE_ROWS, height - row),
                              type_bytes(type, first), type_bytes(type, count)};
        bool done;
        if (cached)
            done = read_cached(part, matrix, number, bytes, error);
        else if (narrow)
            done = read_stored(part, bytes, part.width, error);
        else
            done = view_read(source, part.first_row, part.rows, tile, error);
        if (!done)
            return false;
        if (narrow)
            codec_decode(type, bytes, part.rows * count, tile);
        transpose(narrow ? tile : tile + first, stride, part.rows, count, weights + row, height);
    }
    return true;
}

static bool read_transposed(const View *view, uint64_t first_row, size_t rows, float *weights,
                            GError **error)
{
    uint64_t in_matrix = ((const TransposedView *)view)->source->columns;
    for (size_t done = 0, count; done < rows; done += count) {
        uint64_t row = first_row + done;
        count = MIN(rows - done, in_matrix - row % in_matrix);
        if (!read_columns(view, row / in_matrix, row % in_matrix, count,
                          weights + done * view->columns, error))
            return false;
    }
    return true;
}

View *view_new_transposed(const View *source)
{
    Shape shape = source->shape;
    shape.dims[shape.rank - 2] = source->shape.dims[shape.rank - 1];
    shape.dims[shape.rank - 1] = source->shape.dims[shape.rank - 2];
    /* A transpose of a transpose is the source. Stacked, they would read all of it for every few
     * rows. */
    if (view_is_transposed(source))
        return view_new_unchanged(((const TransposedView *)source)->source, &shape);
    TransposedView *self = g_new0(TransposedView, 1);
    view_init(&self->view, read_transposed, &shape, source->type);
    self->view.stored_type = source->stored_type;
    self->source = source;
    return &self->view;
}

bool view_is_transposed(const View *view)
{
    return view->read == read_transposed;
}
