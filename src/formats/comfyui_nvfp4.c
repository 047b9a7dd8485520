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

void comfyui_add_nvfp4_scales(Parts *parts, const Coding *coding, const Shape *shape)
{
    Shape tiled = {
        2,
        {round_up(shape->dims[0], TILE_ROWS), round_up(shape->dims[1] / NVFP4_GROUP, TILE_GROUPS)}};
    parts_add(parts, (Part){"_scale", PART_APPENDS, coding->scale_type, tiled});
    parts_add(parts, (Part){"_scale_2", PART_APPENDS, type_get(TYPE_F32), {0}});
    parts->row_multiple = TILE_ROWS;
}

/* A span's scales, in rows and in tiles. It starts at a row of tiles. */
typedef struct {
    size_t rows, groups, padded_groups;
    uint64_t offset; /* of its tiles in the part */
    size_t size;
    uint8_t *plain, *tiled;
} Scales;

static Scales scales_of(const Coded *coded)
{
    Scales scales = {.rows = coded->count / coded->columns, .groups = coded->columns / NVFP4_GROUP};
    scales.padded_groups = round_up(scales.groups, TILE_GROUPS);
    scales.offset = coded->first / coded->columns * scales.padded_groups;
    scales.size = round_up(scales.rows, TILE_ROWS) * scales.padded_groups;
    scales.tiled = g_malloc0(scales.size + scales.rows * scales.groups);
    scales.plain = scales.tiled + scales.size;
    return scales;
}

static void scales_clear(Scales *scales)
{
    g_free(scales->tiled);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Scales, scales_clear)

/* Within a tile, rows that are 32 apart follow each other. */
static void move_scales(const Scales *scales, bool to_tiles)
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

bool comfyui_pack_nvfp4(const Coding *coding, const Coded *coded, const PartWriter *writer,
                        GError **error)
{
    g_auto(Scales) scales = scales_of(coded);
    microscaled_kernels()->pack_scales(coding, coded, scales.plain);
    move_scales(&scales, true);
    return e2m1_write_codes(writer, COMFY_CODES, HIGH_NIBBLE_FIRST, coded, error) &&
           part_write(writer, COMFY_SCALES, scales.offset, scales.tiled, scales.size, error);
}

bool comfyui_unpack_nvfp4(const StoredLayer *layer, Coded *coded, GError **error)
{
    g_auto(Scales) scales = scales_of(coded);
    if (!part_read(&layer->parts[COMFY_SCALES], scales.offset, scales.tiled, scales.size, error))
        return false;
    move_scales(&scales, false);
    microscaled_kernels()->unpack_scales(&layer->coding, scales.plain, coded);
    return e2m1_read_codes(&layer->parts[COMFY_CODES], HIGH_NIBBLE_FIRST, coded, error);
}
