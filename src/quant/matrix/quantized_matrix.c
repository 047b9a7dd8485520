#include "quant/matrix/quantized_matrix.h"

#include "base/integers.h"
#include "quant/ggml/blocks.h"
#include "quant/matrix/codebook_matrix.h"
#include "quant/on_grid/keep_blocks.h"
#include "quant/scaled/tensor_scale.h"

#include <glib.h>
#include <math.h>

#define UNIT_GROWTH 1.15F

const LatticeKernels *lattice_kernels(const Lattice *lattice)
{
    return type_has_codebook(lattice->type) ? &book_lattice : FOR_ISA(lattice_kernels, codec_isa());
}

bool lattice_serves(const Type *type, const Coding *coding)
{
    if (type->kind != TYPE_KIND_SCALED)
        return type->kind == TYPE_KIND_QUANTIZED && type_can_encode(type);
    return !coding->rotated && !coding->refit_only &&
           (coding->levels == LEVELS_SYMMETRIC || coding->levels == LEVELS_ZERO_POINT ||
            coding->levels == LEVELS_AFFINE || coding->levels == LEVELS_E2M1);
}

static Ladder ladder_of(const Coding *coding, Shared shared)
{
    if (coding->levels == LEVELS_E2M1)
        return ladder_of_e2m1(coding_has_two_scales(coding) ? SNAP_E4M3 : SNAP_POWER, shared.scale);
    Snap snap = coding->scale_type == type_get(TYPE_F16)    ? SNAP_F16
                : coding->scale_type == type_get(TYPE_BF16) ? SNAP_BF16
                                                            : SNAP_F32;
    float levels = (float)(1U << coding->bits);
    float lowest = coding->levels == LEVELS_SYMMETRIC ? -levels / 2 : 0;
    return (Ladder){.lowest = lowest,
                    .highest = lowest + levels - 1,
                    .step_snap = snap,
                    .offset_snap = coding->levels == LEVELS_SYMMETRIC ? SNAP_ZERO
                                   : coding->levels == LEVELS_AFFINE  ? snap
                                                                      : SNAP_ZERO_POINT};
}

static void describe_coding(Lattice *lattice, Shared shared)
{
    const Coding *coding = lattice->coding;
    lattice->ladder = ladder_of(coding, shared);
    lattice->group = coding->grain == GRAIN_TENSOR    ? lattice->rows * lattice->columns
                     : coding->grain == GRAIN_CHANNEL ? lattice->columns
                                                      : coding->group;
    lattice->adjustable = coding->grain != GRAIN_TENSOR && !coding->double_quant &&
                          lattice->columns % lattice->group == 0;
}

/* Readers of a coding store a zero point where a lattice has an offset. */
static void take_line(Lattice *lattice, size_t group, float scale, float offset)
{
    Snap snap = lattice->ladder.offset_snap;
    lattice->steps[group] = scale;
    lattice->offsets[group] = snap == SNAP_ZERO         ? 0
                              : snap == SNAP_ZERO_POINT ? -offset * scale
                                                        : offset;
}

void lattice_start(Lattice *lattice, const Type *type, const Coding *coding, Shared shared,
                   size_t first_row, size_t rows, size_t columns)
{
    lattice_clear(lattice);
    *lattice = (Lattice){.type = type, .rows = rows, .columns = columns, .adjustable = true};
    size_t count = rows * columns;
    if (type->kind == TYPE_KIND_SCALED) {
        lattice->coding = coding;
        describe_coding(lattice, shared);
        lattice->coded = coded_in(&lattice->store, coding, columns, first_row * columns, count);
        lattice->coded.shared = shared;
        lattice->codes = lattice->coded.codes;
    } else {
        lattice_kernels(lattice)->describe(lattice);
        if (lattice->ladder.step_snap == SNAP_E4M3 && shared.scale != 0)
            lattice->ladder.tensor_scale = shared.scale;
        lattice->codes = lattice->store.memory = g_malloc(count);
    }
    size_t groups = divide_up(count, lattice->group), blocks = divide_up(count, LARGE_BLOCK);
    lattice->steps = g_new0(float, 2 * (groups + blocks));
    lattice->offsets = lattice->steps + groups;
    lattice->step_units = lattice->offsets + groups;
    lattice->offset_units = lattice->step_units + blocks;
    if (lattice->coding && coding->grain == GRAIN_TENSOR)
        take_line(lattice, 0, shared.scale, shared.offset);
}

void lattice_clear(Lattice *lattice)
{
    coded_store_clear(&lattice->store);
    g_free(lattice->steps);
    *lattice = (Lattice){0};
}

size_t lattice_row_quantum(const Type *type, const Coding *coding, size_t columns)
{
    uint64_t quantum = type->kind == TYPE_KIND_SCALED ? coding_quantum(coding, columns) : columns;
    size_t rows = 1;
    while (rows * columns % quantum != 0)
        rows++;
    return rows;
}

/* The steps of GGUF's NVFP4 include the tensor's scale here, and not in its blocks. */
static bool has_scale_beside(const Lattice *lattice)
{
    return lattice->ladder.step_snap == SNAP_E4M3 && lattice->ladder.tensor_scale != 1;
}

static void encode_blocks(Lattice *lattice, size_t first_row, size_t rows, const float *weights,
                          const float *importance)
{
    float scale = has_scale_beside(lattice) ? lattice->ladder.tensor_scale : 0;
    size_t count = rows * lattice->columns;
    g_autofree float *room = g_new(float, scale != 0 ? count : 0);
    weights = tensor_scale_remove(scale, weights, count, room);
    lattice_kernels(lattice)->encode(lattice, first_row, rows, weights, importance);
    keep_blocks(lattice, first_row, rows, weights);
    tensor_scale_apply(scale, lattice->steps + first_row * lattice->columns / lattice->group,
                       count / lattice->group);
}

void lattice_encode(Lattice *lattice, size_t first_row, size_t rows, const float *weights,
                    const float *importance)
{
    const Coding *coding = lattice->coding;
    if (!coding) {
        encode_blocks(lattice, first_row, rows, weights, importance);
        return;
    }
    size_t columns = lattice->columns;
    Coded part = coded_within(&lattice->coded, coding, first_row * columns, rows * columns);
    coding_encode(coding, weights, &part);
    size_t first = coding_scales(coding, columns, first_row * columns);
    for (size_t i = 0; i < coding_scales(coding, columns, part.count); i++)
        take_line(lattice, first + i, part.scales[i], part.offsets[i]);
}

void lattice_decode(const Lattice *lattice, size_t first_row, size_t rows, float *weights)
{
    lattice_kernels(lattice)->decode(lattice, first_row * lattice->columns, rows * lattice->columns,
                                     weights);
}

void lattice_leave_room(Lattice *lattice)
{
    size_t count = lattice->rows * lattice->columns / LARGE_BLOCK;
    for (size_t i = 0; lattice->ladder.codebook && i < count; i++) {
        float wanted = fminf(lattice->step_units[i] * UNIT_GROWTH, HALF_MAX);
        StoredHalf half;
        codec_encode(type_get(TYPE_F16), &wanted, 1, 1, NULL, &half);
        codec_decode(type_get(TYPE_F16), &half, 1, &lattice->step_units[i]);
    }
}

void lattice_snap(Lattice *lattice, size_t first_group, size_t count)
{
    lattice_kernels(lattice)->snap(lattice, first_group, count);
}

void lattice_pack(const Lattice *lattice, void *blocks)
{
    size_t count =
        has_scale_beside(lattice) ? lattice->rows * lattice->columns / lattice->group : 0;
    g_autofree float *steps = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        steps[i] = lattice->steps[i] / lattice->ladder.tensor_scale;
    Lattice stored = *lattice;
    stored.steps = steps ? steps : lattice->steps;
    lattice_kernels(lattice)->pack(&stored, blocks);
}

const Coded *lattice_coded(Lattice *lattice)
{
    Coded *coded = &lattice->coded;
    bool zero_points = lattice->ladder.offset_snap == SNAP_ZERO_POINT;
    for (size_t i = 0; lattice->adjustable && i < coded->count / lattice->group; i++) {
        coded->scales[i] = lattice->steps[i];
        coded->offsets[i] = zero_points ? fabsf(roundf(lattice->offsets[i] / lattice->steps[i]))
                                        : lattice->offsets[i];
    }
    return coded;
}
