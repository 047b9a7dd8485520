#include "calib/importance_matrix.h"

#include "base/integers.h"
#include "base/path.h"
#include "calib/block_walk.h"
#include "container/imatrix.h"
#include "container/tensor_name.h"
#include "encode/cache_key.h"
#include "nn/kernels/row_kernels.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#define CACHE_VERSION "4"

/* Floats add up a run of tokens, and doubles the runs. A run lies within a sequence, so the batch's
 * size does not change the sums. */
enum { RUN_TOKENS = 128, STRIP_COLUMNS = 512, MAX_CACHED = 20 };

/* Sums over the tokens so far, for one group of the block at hand. */
typedef struct {
    double *squares; /* [n_matrix, columns] */
    double *counts;  /* [n_matrix]: the tokens that came to each expert */
} GroupSums;

typedef struct {
    ModelRun model;
    GroupSums *sums;           /* by group */
    const GroupInputs *inputs; /* that are being added */
    GArray *entries;           /* of ImatrixSums */
    GPtrArray *owned;          /* what those point to */
} ImatrixCollector;

/* squares[j] += sum over the tokens of x[j]², for one strip of columns. */
static bool add_strip(void *context, size_t strip, unsigned worker G_GNUC_UNUSED,
                      GError **error G_GNUC_UNUSED)
{
    const ImatrixCollector *collector = context;
    const GroupInputs *inputs = collector->inputs;
    size_t first = strip * STRIP_COLUMNS, columns = MIN(STRIP_COLUMNS, inputs->columns - first);
    double *squares = collector->sums[inputs->group->index].squares + first;
    for (size_t start = 0; start < inputs->rows; start += RUN_TOKENS) {
        float run[STRIP_COLUMNS] = {0};
        for (size_t row = start; row < MIN(start + RUN_TOKENS, inputs->rows); row++)
            row_kernels()->add_squares(run, inputs->values + row * inputs->columns + first,
                                       columns);
        for (size_t i = 0; i < columns; i++)
            squares[i] += run[i];
    }
    return true;
}

/* The same for all columns, over the tokens that were routed to one expert. */
static bool add_expert(void *context, size_t expert, unsigned worker G_GNUC_UNUSED,
                       GError **error G_GNUC_UNUSED)
{
    const ImatrixCollector *collector = context;
    const GroupInputs *inputs = collector->inputs;
    const GroupSums *sums = &collector->sums[inputs->group->index];
    const uint64_t *starts = inputs->routing->starts;
    size_t columns = inputs->columns;
    g_autofree float *run = g_new(float, columns);
    for (size_t row = starts[expert]; row < starts[expert + 1];) {
        memset(run, 0, columns * sizeof *run);
        for (size_t end = routing_run_end(inputs->routing, expert, row); row < end; row++)
            row_kernels()->add_squares(run, inputs->values + row * columns, columns);
        for (size_t i = 0; i < columns; i++)
            sums->squares[expert * columns + i] += run[i];
    }
    sums->counts[expert] += (double)(starts[expert + 1] - starts[expert]);
    return true;
}

static bool add_inputs(void *context, const GroupInputs *inputs, GError **error)
{
    ImatrixCollector *collector = context;
    const Runtime *runtime = collector->model.pass->runtime;
    collector->inputs = inputs;
    if (inputs->routing)
        return runtime_spread(runtime, inputs->group->n_matrix, add_expert, collector, error);
    return runtime_spread(runtime, divide_up(inputs->columns, STRIP_COLUMNS), add_strip, collector,
                          error);
}

/* A copy in floats that the collector owns; NULL if any value is not finite. */
static const float *keep_as_floats(ImatrixCollector *collector, const double *values, size_t count)
{
    float *kept = g_new(float, count);
    g_ptr_array_add(collector->owned, kept);
    for (size_t i = 0; i < count; i++) {
        kept[i] = (float)values[i];
        if (!isfinite(kept[i]))
            return NULL;
    }
    return kept;
}

/* The matrices of a group share their input, so each gets an entry with the same sums. */
static bool add_entries(ImatrixCollector *collector, const LinearGroup *group, GError **error)
{
    const GroupSums *sums = &collector->sums[group->index];
    ImatrixSums entry = {.columns = group->input->width};
    entry.sums = keep_as_floats(collector, sums->squares, group->n_matrix * entry.columns);
    if (!entry.sums) {
        status_set(error, STATUS_CORRUPT,
                   "%s: the inputs of %s are not finite, so a weight before it is NaN, infinite or "
                   "far too large; quantplan plan --measure names such a tensor",
                   collector->model.pass->network->export->model->path,
                   group->linears[0]->parameter.weight->source_name);
        return false;
    }
    if (group->kind == GROUP_ROUTED) {
        entry.experts = group->n_matrix;
        entry.counts = keep_as_floats(collector, sums->counts, group->n_matrix);
    }
    for (size_t i = 0; i < group->count; i++) {
        entry.name = group->linears[i]->parameter.weight->name;
        g_array_append_val(collector->entries, entry);
    }
    return true;
}

static bool measure_block(void *context, const Graph *graph, GError **error)
{
    ImatrixCollector *collector = context;
    g_autofree GroupSums *sums = g_new(GroupSums, graph->group_count);
    for (size_t i = 0; i < graph->group_count; i++) {
        const LinearGroup *group = &graph->groups[i];
        sums[i] = (GroupSums){g_new0(double, group->n_matrix * group->input->width),
                              g_new0(double, group->n_matrix)};
    }
    collector->sums = sums;
    bool done = forward_block(&collector->model, &(InputObserver){add_inputs, collector}, error);
    for (size_t i = 0; i < graph->group_count; i++) {
        done = done && add_entries(collector, &graph->groups[i], error);
        g_free(sums[i].squares);
        g_free(sums[i].counts);
    }
    return done;
}

#define SAVED_ENTRIES "a(sttayay)"

static GVariant *save_entries(void *context, GError **error G_GNUC_UNUSED)
{
    const GArray *entries = ((const ImatrixCollector *)context)->entries;
    GVariantBuilder saved;
    g_variant_builder_init(&saved, G_VARIANT_TYPE(SAVED_ENTRIES));
    for (guint i = 0; i < entries->len; i++) {
        const ImatrixSums *entry = &g_array_index(entries, ImatrixSums, i);
        g_variant_builder_add(
            &saved, "(stt@ay@ay)", entry->name, (guint64)entry->columns, (guint64)entry->experts,
            calib_checkpoint_floats(entry->sums, MAX(entry->experts, 1) * entry->columns),
            calib_checkpoint_floats(entry->counts, entry->experts));
    }
    return g_variant_builder_end(&saved);
}

static const float *own_floats(ImatrixCollector *collector, GVariant *saved, size_t count)
{
    void *values = g_memdup2(calib_checkpoint_get_floats(saved, count), count * sizeof(float));
    g_ptr_array_add(collector->owned, values);
    return values;
}

static bool load_entries(void *context, GVariant *saved)
{
    ImatrixCollector *collector = context;
    if (!g_variant_is_of_type(saved, G_VARIANT_TYPE(SAVED_ENTRIES)))
        return false;
    for (size_t i = 0; i < g_variant_n_children(saved); i++) {
        char *name;
        guint64 columns, experts;
        g_autoptr(GVariant) sums = NULL;
        g_autoptr(GVariant) counts = NULL;
        g_variant_get_child(saved, i, "(stt@ay@ay)", &name, &columns, &experts, &sums, &counts);
        g_ptr_array_add(collector->owned, name);
        if (columns > VIEW_MAX_COLUMNS || experts > VIEW_MAX_COLUMNS)
            return false;
        ImatrixSums entry = {name, own_floats(collector, sums, MAX(experts, 1) * columns), columns,
                             experts, own_floats(collector, counts, experts)};
        if (!entry.sums || (experts && !entry.counts))
            return false;
        g_array_append_val(collector->entries, entry);
    }
    return true;
}

GBytes *imatrix_compute(const Calibration *calibration, GError **error)
{
    const Sequences *sequences = calibration->sequences;
    Forecast forecast = calibration_forecast(calibration);
    if (!calibration_begin(calibration, &forecast, 1, error))
        return NULL;
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(ImatrixSums));
    g_autoptr(GPtrArray) owned = g_ptr_array_new_with_free_func(g_free);
    ImatrixCollector collector = {.entries = entries, .owned = owned};
    BlockWalk walk = {"imatrix",    {&collector.model}, measure_block,
                      save_entries, load_entries,       .context = &collector};
    bool done = block_walk(calibration, walk, error);
    model_run_clear(&collector.model);
    if (!done)
        return NULL;
    g_autoptr(GBytes) file =
        imatrix_file(&g_array_index(entries, ImatrixSums, 0), entries->len, calibration->dataset,
                     (uint32_t)sequences->count, (uint32_t)sequences->length);
    if (!calibration->folder)
        return g_steal_pointer(&file);
    g_autofree char *copy = g_build_filename(calibration->folder, "imatrix.gguf", NULL);
    if (!path_store(copy, g_bytes_get_data(file, NULL), g_bytes_get_size(file), error))
        return NULL;
    return g_steal_pointer(&file);
}

static Imatrix *load_or_compute(const Calibration *calibration, GPtrArray *warnings, GError **error)
{
    g_autoptr(GChecksum) key = cache_key_new(CACHE_VERSION);
    cache_key_add_text(key, calibration->dataset);
    if (!calibration_add_to_key(calibration, key, error))
        return NULL;
    g_autofree char *path = cache_path("imatrix", key);
    /* Whoever keeps the working folder wants to see the work. */
    g_autoptr(Input) entry = calibration->folder ? NULL : checksum_open_intact(path);
    Imatrix *imatrix = entry ? imatrix_open(path, NULL) : NULL;
    if (imatrix)
        return imatrix;

    g_autoptr(GBytes) file = imatrix_compute(calibration, error);
    if (!file)
        return NULL;
    size_t size;
    const void *contents = g_bytes_get_data(file, &size);
    if (cache_store(path, contents, size, MAX_CACHED, "the importance matrix", warnings))
        return imatrix_open(path, error);

    /* Without a cache, a temporary file serves: it stays open after it is unlinked. */
    g_autofree char *name = g_strdup_printf("quantplan-imatrix-%08x", g_random_int());
    g_autofree char *temporary = g_build_filename(g_get_tmp_dir(), name, NULL);
    if (!path_store(temporary, contents, size, error))
        return NULL;
    imatrix = imatrix_open(temporary, error);
    unlink(temporary);
    return imatrix;
}

static void count_experts(const Imatrix *imatrix, const Export *export, ImatrixCoverage *coverage)
{
    for (size_t i = 0; i < export->tensor_count; i++) {
        const ImatrixEntry *entry = imatrix_find(imatrix, export->tensors[i].name);
        const View *view = export->tensors[i].view;
        if (entry && view->shape.rank == 3 && name_is_expert_stack(export->tensors[i].name)) {
            coverage->experts += view->shape.dims[0];
            coverage->unreached += entry->unreached;
        }
    }
}

Imatrix *imatrix_compute_cached(const Calibration *calibration, GPtrArray *warnings, GError **error)
{
    Imatrix *imatrix = load_or_compute(calibration, warnings, error);
    ImatrixCoverage coverage = {0};
    if (imatrix)
        count_experts(imatrix, calibration->network->export, &coverage);
    if (coverage.unreached > 0)
        warnings_add(warnings, "unreached-experts",
                     "calibration never reached %" PRIu64 " of %" PRIu64
                     " experts' matrices, which weigh all columns equally; more --samples or more "
                     "varied text may reach them",
                     coverage.unreached, coverage.experts);
    return imatrix;
}

bool imatrix_coverage(const Imatrix *imatrix, const Export *export, ImatrixCoverage *coverage,
                      GError **error)
{
    *coverage = (ImatrixCoverage){0};
    count_experts(imatrix, export, coverage);
    for (const ExportTensor *tensor = export->tensors;
         tensor < export->tensors + export->tensor_count; tensor++) {
        const ImatrixEntry *entry = imatrix_find(imatrix, tensor->name);
        coverage->tensors += entry || !tensor->fixed_type;
        if (!entry)
            continue;
        size_t columns = tensor->view->columns;
        g_autofree float *importance = g_new(float, entry->length);
        for (size_t first = 0; first < entry->length; first += columns)
            if (!imatrix_read(imatrix, entry, first / columns, columns, importance + first, error))
                return false;
        coverage->covered++;
        coverage->columns += entry->length;
        for (size_t i = 0; i < entry->length; i++)
            coverage->silent += importance[i] == 0;
    }
    return true;
}
