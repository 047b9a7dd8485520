#include "methods/awq/clipping.h"

#include "base/integers.h"
#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"
#include "quant/codec.h"

#include <math.h>
#include <string.h>

/* How far each end of a group may be pulled in, as a share of its range at 4 bits. Chosen by the
 * KL divergence of SmolLM2. */
static const float clip_shares[] = {0, 0.02F, 0.045F, 0.08F};
enum { CLIP_SHARES = G_N_ELEMENTS(clip_shares), CHOICES = CLIP_SHARES * CLIP_SHARES };

enum {
    BLOCK_GROUP = 32, /* GGUF's longer blocks have scales for parts of this length */
    MAX_BITS = 7,
    TASK_ROWS = 64,
    TASK_WEIGHTS = 1 << 14 /* of one unit of those rows */
};

typedef struct {
    View view;
    const View *source;
    const TensorStorage *storage;
    const CalibStore *store;
    uint64_t offset;
    size_t unit;  /* the weights that share a choice */
    size_t group; /* and those that share extremes */
    float reach;  /* multiplies clip_shares */
} ClippedView;

typedef struct {
    float least, greatest;
} ClipRange;

static ClipRange ends_of(const float *weights, size_t count)
{
    ClipRange ends = {weights[0], weights[0]};
    for (size_t i = 1; i < count; i++)
        ends = (ClipRange){MIN(ends.least, weights[i]), MAX(ends.greatest, weights[i])};
    return ends;
}

static void clip_group(const ClippedView *self, const float *weights, ClipRange ends,
                       unsigned choice, float *clipped)
{
    float range = self->reach * (ends.greatest - ends.least);
    row_kernels()->limit(
        weights, self->group, ends.least + range * clip_shares[choice % CLIP_SHARES],
        ends.greatest - range * clip_shares[choice / CLIP_SHARES % CLIP_SHARES], clipped);
}

static bool read_clipped(const View *view, uint64_t first_row, size_t rows, float *weights,
                         GError **error)
{
    const ClippedView *self = (const ClippedView *)view;
    size_t units = view->columns / self->unit;
    g_autofree uint8_t *choices = g_malloc(rows * units);
    if (!calib_store_read(self->store, self->offset + first_row * units, choices, rows * units,
                          error) ||
        !view_read(self->source, first_row, rows, weights, error))
        return false;
    for (size_t start = 0; start < rows * view->columns; start += self->group)
        if (choices[start / self->unit] > 0)
            clip_group(self, weights + start, ends_of(weights + start, self->group),
                       choices[start / self->unit], weights + start);
    return true;
}

size_t awq_encoded_run(const TensorStorage *storage, size_t columns)
{
    const QuantScheme *scheme = &storage->scheme;
    if (storage->type->kind != TYPE_KIND_SCALED)
        return storage->type->block_length;
    if (scheme->granularity == PER_CHANNEL)
        return columns;
    bool apart =
        scheme->granularity == PER_GROUP && !scheme->double_quant && columns % scheme->group == 0;
    return apart ? scheme->group : 0;
}

View *view_new_clipped(const View *source, const TensorStorage *storage, CalibStore *store)
{
    size_t unit = awq_encoded_run(storage, source->columns);
    int bits = (int)type_bits(storage->type);
    if (unit == 0 || bits > MAX_BITS)
        return NULL;
    ClippedView *self = g_new(ClippedView, 1);
    *self = (ClippedView){
        .source = source,
        .storage = storage,
        .store = store,
        .offset = calib_store_reserve(store, source->rows * (source->columns / unit)),
        .unit = unit,
        .group = storage->type->kind == TYPE_KIND_SCALED ? unit : BLOCK_GROUP,
        .reach = powf(0.6F, (float)(bits - 4)),
    };
    view_init(&self->view, read_clipped, &source->shape, type_get(TYPE_F32));
    self->view.stored_type = source->stored_type;
    return &self->view;
}

typedef struct {
    const ClippedView *clipped;
    const Hessian *hessian;
    const float *importance;
    Scratch *scratches;
    size_t task_rows;
} ClipSearch;

/* Some rows, on one thread. */
typedef struct {
    const ClipSearch *search;
    Scratch *scratch;
    size_t rows;
    float *weights;
    float *errors;     /* of the units that are chosen so far */
    float *cross_term; /* [rows, unit]: those errors times the Hessian's columns of this unit */
    uint8_t *choices;
} ClipTask;

/* Leaves in scratch->decoded the errors of one unit of each row, under each choice. */
static void try_choices(const ClipTask *task, size_t start)
{
    const ClippedView *self = task->search->clipped;
    Scratch *scratch = task->scratch;
    size_t unit = self->unit, columns = self->view.columns;
    for (size_t row = 0; row < task->rows; row++) {
        for (size_t at = 0; at < unit; at += self->group) {
            const float *group = task->weights + row * columns + start + at;
            ClipRange ends = ends_of(group, self->group);
            for (unsigned choice = 0; choice < CHOICES; choice++)
                clip_group(self, group, ends, choice,
                           scratch->weights + (row * CHOICES + choice) * unit + at);
        }
    }
    const float *importance = task->search->importance;
    round_trip(self->storage, task->rows * CHOICES, unit, importance ? importance + start : NULL,
               scratch);
    for (size_t i = 0; i < task->rows * CHOICES; i++)
        row_kernels()->add(scratch->decoded + i * unit,
                           task->weights + i / CHOICES * columns + start, -1, unit);
}

/* A choice with errors e costs eᵀHe + 2 eᵀH e', where e' are the errors of the row's other units.
 */
static void choose(const ClipTask *task, size_t start, size_t row)
{
    size_t unit = task->search->clipped->unit, columns = task->search->clipped->view.columns;
    const float *errors = task->scratch->decoded + row * CHOICES * unit;
    const float *weighted = task->scratch->weights + row * CHOICES * unit;
    const RowKernels *kernels = row_kernels();
    float least = INFINITY;
    size_t best = 0;
    for (size_t choice = 0; choice < CHOICES; choice++) {
        float cost = kernels->dot(errors + choice * unit, weighted + choice * unit, unit) +
                     2 * kernels->dot(errors + choice * unit, task->cross_term + row * unit, unit);
        if (cost < least) {
            least = cost;
            best = choice;
        }
    }
    task->choices[(row * columns + start) / unit] = (uint8_t)best;
    memcpy(task->errors + row * columns + start, errors + best * unit, unit * sizeof *errors);
}

/* The first `chosen` columns have their errors. */
static bool search_unit(const ClipTask *task, size_t start, size_t chosen, GError **error)
{
    size_t unit = task->search->clipped->unit, columns = task->search->clipped->view.columns;
    const float *sums = task->search->hessian->sums;
    for (size_t row = 0; row < task->rows; row++)
        memset(task->errors + row * columns + start, 0, unit * sizeof(float));
    try_choices(task, start);
    Matmul own = {.rows = task->rows * CHOICES,
                  .depth = unit,
                  .columns = unit,
                  .left = {task->scratch->decoded, unit, false},
                  .right = {sums + start * (columns + 1), columns, false},
                  .result = task->scratch->weights,
                  .stride = unit};
    Matmul others = {.rows = task->rows,
                     .depth = chosen,
                     .columns = unit,
                     .left = {task->errors, columns, false},
                     .right = {sums + start, columns, false},
                     .result = task->cross_term,
                     .stride = unit};
    if (!matmul_here(&own, error) || (chosen > 0 && !matmul_here(&others, error)))
        return false;
    for (size_t row = 0; row < task->rows; row++)
        choose(task, start, row);
    return true;
}

/* In a second sweep each unit chooses again, knowing the errors of those after it. */
static size_t sweeps(const ClippedView *self)
{
    return self->unit < self->view.columns ? 2 : 1;
}

static bool search_rows(void *context, size_t number, unsigned worker, GError **error)
{
    const ClipSearch *search = context;
    const ClippedView *self = search->clipped;
    size_t columns = self->view.columns, units = columns / self->unit;
    uint64_t first = number * search->task_rows;
    size_t rows = MIN(search->task_rows, self->view.rows - first);
    g_autofree float *memory = g_new0(float, rows *(2 * columns + self->unit));
    g_autofree uint8_t *choices = g_malloc0(rows * units);
    ClipTask task = {search, &search->scratches[worker], rows,
                     memory, memory + rows * columns,    memory + 2 * rows * columns,
                     choices};
    scratch_reserve(task.scratch, rows * CHOICES * self->unit);
    if (!view_read(self->source, first, rows, task.weights, error))
        return false;
    /* Weights that the type cannot hold are left for the encoder to refuse. */
    bool fits = codec_peak(task.weights, rows * columns) <= round_trip_largest(self->storage);
    for (size_t sweep = 0; fits && sweep < sweeps(self); sweep++)
        for (size_t start = 0; start < columns; start += self->unit)
            if (!search_unit(&task, start, sweep == 0 ? start : columns, error))
                return false;
    return calib_store_write(self->store, self->offset + first * units, choices, rows * units,
                             error);
}

double awq_clipping_operations(const View *clipped)
{
    enum { ENCODING = 500, IN_FLOAT32 = 4 };
    const ClippedView *self = (const ClippedView *)clipped;
    size_t each = CHOICES * (ENCODING + IN_FLOAT32 * self->unit) + IN_FLOAT32 * clipped->columns;
    return (double)(sweeps(self) * each) * (double)shape_elements(&clipped->shape);
}

bool awq_search_clipping(const View *clipped, const Hessian *hessian, const float *importance,
                         Scratch *scratches, const Runtime *runtime, GError **error)
{
    const ClippedView *self = (const ClippedView *)clipped;
    size_t rows = CLAMP(TASK_WEIGHTS / self->unit, 1, TASK_ROWS);
    ClipSearch search = {self, hessian, importance, scratches, rows};
    return runtime_spread(runtime, divide_up(clipped->rows, rows), search_rows, &search, error);
}
