/* NVFP4 in ComfyUI's checkpoints.
 *
 *   weight          U8 [N, K / 2]   the even column's code in the high half
 *   weight_scale    F8 [N, groups]  in tiles of 128 rows by 4 groups, padded to whole ones
 *   weight_scale_2  F32 []          the tensor's, which multiplies the others */
#include "base/integers.h"
#include "formats/comfyui.h"
#include "formats/e2m1_parts.h"

#include <string.h>

enum { TILE_ROWS = 128, TILE_GROUPS = 4, TILE_FOLD = 32 };

void comfyui_add_nvfp4_scales(Parts *parts, const QuantScheme *scheme, const Shape *shape)
{
    Shape tiled = {
        2,
        {round_up(shape->dims[0], TILE_ROWS), round_up(shape->dims[1] / NVFP4_GROUP, TILE_GROUPS)}};
    parts_add(parts, (Part){"_scale", PART_APPENDS, scheme->scale_type, tiled});
    parts_add(parts, (Part){"_scale_2", PART_APPENDS, type_get(TYPE_F32), {0}});
    parts->row_multiple = TILE_ROWS;
}

/* A span's scales, in rows and in tiles. It starts at a row of tiles. */
typedef struct {
    size_t rows, groups, padded_groups;
    uint64_t offset; /* of its tiles in the part */
    size_t size;
    uint8_t *plain, *tiled;
} TiledScales;

static TiledScales scales_of(const QuantizedSpan *span)
{
    TiledScales scales = {.rows = span->count / span->columns,
                          .groups = span->columns / NVFP4_GROUP};
    scales.padded_groups = round_up(scales.groups, TILE_GROUPS);
    scales.offset = span->first / span->columns * scales.padded_groups;
    scales.size = round_up(scales.rows, TILE_ROWS) * scales.padded_groups;
    scales.tiled = g_malloc0(scales.size + scales.rows * scales.groups);
    scales.plain = scales.tiled + scales.size;
    return scales;
}

static void scales_clear(TiledScales *scales)
{
    g_free(scales->tiled);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TiledScales, scales_clear)

/* Within a tile, rows that are 32 apart follow each other. */
static void move_scales(const TiledScales *scales, bool to_tiles)
{
    for (size_t row = 0; row < scales->rows; row++) {
        size_t within = row % TILE_ROWS;
        size_t place = within % TILE_FOLD * (TILE_ROWS / TILE_FOLD) + within / TILE_FOLD;
        uint8_t *start =
            scales->tiled + (row - within) * scales->padded_groups + place * TILE_GROUPS;
        for (size_t group = 0; group < scales->groups; group += TILE_GROUPS) {
            uint8_t *tiled = start + group * TILE_ROWS;
            uint8_t *plain = scales->plain + row * scales->groups + group;
            memcpy(to_tiles ? tiled : plain, to_tiles ? plain : tiled,
                   MIN(scales->groups - group, TILE_GROUPS));
        }
    }
}

bool comfyui_pack_nvfp4(const QuantScheme *scheme, const QuantizedSpan *span,
                        const PartWriter *writer, GError **error)
{
    g_auto(TiledScales) scales = scales_of(span);
    microscaled_kernels()->pack_scales(scheme, span, scales.plain);
    move_scales(&scales, true);
    return e2m1_write_codes(writer, COMFY_CODES, HIGH_NIBBLE_FIRST, span, error) &&
           part_write(writer, COMFY_SCALES, scales.offset, scales.tiled, scales.size, error);
}

bool comfyui_unpack_nvfp4(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    g_auto(TiledScales) scales = scales_of(span);
    if (!part_read(&layer->parts[COMFY_SCALES], scales.offset, scales.tiled, scales.size, error))
        return false;
    move_scales(&scales, false);
    microscaled_kernels()->unpack_scales(&layer->scheme, scales.plain, span);
    return e2m1_read_codes(&layer->parts[COMFY_CODES], HIGH_NIBBLE_FIRST, span, error);
}
