#include "calib/importance_matrix.h"

#include "base/checksum.h"
#include "base/path.h"
#include "calib/block_walk.h"
#include "calib/checkpoint.h"
#include "container/imatrix_write.h"
#include "encode/cache_key.h"
#include "nn/kernels/row_kernels.h"
#include "nn/mixture.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#define CACHE_VERSION "2"

/* Floats add up a run of tokens, and doubles the runs. A run lies within a sequence, so the batch's
 * size does not change the sums. */
enum { RUN_TOKENS = 128, STRIP_COLUMNS = 512, MAX_CACHES = 20 };

typedef struct {
    const Runtime *runtime;
    const Inputs *inputs;
    double *sums[TAP_OUTPUT]; /* of the block at hand */
    double *router_sums;
    double *growing; /* those of `inputs` */
    const Mixture *mixture;
    /* Likewise by expert: of the first matrices' inputs, of the last's, and of tokens. */
    double *wide_sums, *inner_sums, *visits;
    GArray *entries; /* of ImatrixSums */
    GPtrArray *owned;
} ImatrixCollector;

static bool add_strip(void *context, size_t strip, unsigned worker G_GNUC_UNUSED,
                      GError **error G_GNUC_UNUSED)
{
    const ImatrixCollector *collector = context;
    const Inputs *inputs = collector->inputs;
    size_t first = strip * STRIP_COLUMNS, columns = MIN(STRIP_COLUMNS, inputs->columns - first);
    for (size_t start = 0; start < inputs->tokens; start += RUN_TOKENS) {
        float run[STRIP_COLUMNS] = {0};
        for (size_t token = start; token < MIN(start + RUN_TOKENS, inputs->tokens); token++)
            row_kernels()->add_squares(run, inputs->values + token * inputs->columns + first,
                                       columns);
        for (size_t i = 0; i < columns; i++)
            collector->growing[first + i] += run[i];
    }
    return true;
}

static bool add_inputs(ImatrixCollector *collector, const Inputs *inputs, double **sums,
                       GError **error)
{
    if (!*sums)
        *sums = g_new0(double, inputs->columns);
    collector->inputs = inputs;
    collector->growing = *sums;
    return runtime_spread(collector->runtime, (inputs->columns + STRIP_COLUMNS - 1) / STRIP_COLUMNS,
                          add_strip, collector, error);
}

static bool see(void *context, const Inputs *inputs, GError **error)
{
    ImatrixCollector *collector = context;
    return add_inputs(collector, inputs, &collector->sums[inputs->tap], error);
}

static void add_visits(const Mixture *mixture, size_t expert, const float *inputs, size_t columns,
                       double *sums)
{
    g_autofree float *run = g_new(float, columns);
    for (size_t visit = mixture->starts[expert]; visit < mixture->starts[expert + 1];) {
        memset(run, 0, columns * sizeof *run);
        for (size_t end = mixture_run_end(mixture, expert, visit); visit < end; visit++)
            row_kernels()->add_squares(run, inputs + visit * columns, columns);
        for (size_t i = 0; i < columns; i++)
            sums[expert * columns + i] += run[i];
    }
}

static bool add_expert(void *context, size_t expert, unsigned worker G_GNUC_UNUSED,
                       GError **error G_GNUC_UNUSED)
{
    const ImatrixCollector *collector = context;
    const Mixture *mixture = collector->mixture;
    add_visits(mixture, expert, mixture->wide, mixture->network->width, collector->wide_sums);
    add_visits(mixture, expert, mixture->active, mixture->network->expert_width,
               collector->inner_sums);
    collector->visits[expert] += (double)(mixture->starts[expert + 1] - mixture->starts[expert]);
    return true;
}

static bool see_experts(void *context, const Block *block, const Mixture *mixture, GError **error)
{
    ImatrixCollector *collector = context;
    const Network *network = block->network;
    if (!collector->visits) {
        collector->wide_sums = g_new0(double, network->experts * network->width);
        collector->inner_sums = g_new0(double, network->experts * network->expert_width);
        collector->visits = g_new0(double, network->experts);
    }
    collector->mixture = mixture;
    Inputs routed = {.values = mixture_routed(mixture, block), mixture->tokens, network->width};
    return add_inputs(collector, &routed, &collector->router_sums, error) &&
           runtime_spread(collector->runtime, network->experts, add_expert, collector, error);
}

static void forget_sums(ImatrixCollector *collector)
{
    for (Tap tap = 0; tap < TAP_OUTPUT; tap++)
        g_clear_pointer(&collector->sums[tap], g_free);
    g_clear_pointer(&collector->router_sums, g_free);
    g_clear_pointer(&collector->wide_sums, g_free);
    g_clear_pointer(&collector->inner_sums, g_free);
    g_clear_pointer(&collector->visits, g_free);
}

/* NULL for a module that has no entry. */
static const double *sums_of(const ImatrixCollector *collector, const Block *block, ModuleKind kind)
{
    const Weights *weights = &block->modules[kind];
    bool is_second_half =
        kind == MODULE_EXPERT_UP && weights->tensor == block->modules[MODULE_EXPERT_GATE].tensor;
    if (!weights->tensor || is_second_half)
        return NULL;
    if (weights->stack)
        return kind == MODULE_EXPERT_DOWN ? collector->inner_sums : collector->wide_sums;
    return kind == MODULE_ROUTER || kind == MODULE_DENSE_SHARE ? collector->router_sums
                                                               : collector->sums[module_tap(kind)];
}

/* NULL if any is not finite. */
static const float *keep_as_floats(ImatrixCollector *collector, const double *values, size_t count)
{
    float *kept = g_new(float, count);
    g_ptr_array_add(collector->owned, kept);
    for (size_t i = 0; i < count; i++)
        if (!isfinite(kept[i] = (float)values[i]))
            return NULL;
    return kept;
}

static bool add_entries(ImatrixCollector *collector, const Block *block, GError **error)
{
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++) {
        const Weights *weights = &block->modules[kind];
        const double *sums = sums_of(collector, block, kind);
        if (!sums)
            continue;
        size_t experts = weights->stack ? block->network->experts : 0;
        ImatrixSums entry = {
            weights->tensor->name,
            keep_as_floats(collector, sums, MAX(experts, 1) * weights->columns), weights->columns,
            experts, experts ? keep_as_floats(collector, collector->visits, experts) : NULL};
        if (!entry.sums) {
            status_set(
                error, STATUS_DAMAGED,
                "%s: the inputs of %s are not finite, so a weight before it is NaN, infinite or "
                "far too large; quantplan plan --measure names such a tensor",
                block->network->export->model->path, weights->tensor->source_name);
            return false;
        }
        g_array_append_val(collector->entries, entry);
    }
    forget_sums(collector);
    return true;
}

static bool measure_block(void *context, const Block *block, Activations *streams,
                          TokenBatch *batch, GError **error)
{
    ImatrixCollector *collector = context;
    Observer observer = {see, collector, see_experts};
    return forward_block(block, streams, batch, &observer, TAP_NONE, collector->runtime, error) &&
           add_entries(collector, block, error);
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

static bool keep_copy(const Calibration *calibration, GBytes *file, GError **error)
{
    g_autofree char *path = g_build_filename(calibration->folder, "imatrix.gguf", NULL);
    return path_store(path, g_bytes_get_data(file, NULL), g_bytes_get_size(file), error);
}

GBytes *imatrix_compute(const Calibration *calibration, GError **error)
{
    const Sequences *sequences = calibration->sequences;
    Forecast forecast = calibration_forecast(calibration);
    if (!calibration_begin(calibration, &forecast, 1, error))
        return NULL;
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(ImatrixSums));
    g_autoptr(GPtrArray) owned = g_ptr_array_new_with_free_func(g_free);
    ImatrixCollector collector = {
        .runtime = &calibration->runtime, .entries = entries, .owned = owned};
    BlockWalk walker = {measure_block, NULL, &collector, "importance", save_entries, load_entries};
    bool done = walk_blocks(calibration, walker, error);
    forget_sums(&collector);
    if (!done)
        return NULL;
    g_autoptr(GBytes) file =
        imatrix_file(&g_array_index(entries, ImatrixSums, 0), entries->len, calibration->dataset,
                     (uint32_t)sequences->count, (uint32_t)sequences->length);
    return !calibration->folder || keep_copy(calibration, file, error) ? g_steal_pointer(&file)
                                                                       : NULL;
}

static char *cached_path(const Calibration *calibration, GError **error)
{
    g_autoptr(GChecksum) key = cache_key_new(CACHE_VERSION);
    g_checksum_update(key, (const guchar *)calibration->dataset, -1);
    return calibration_add_to_key(calibration, key, error) ? cache_path("imatrix", key) : NULL;
}

/* The file stays open after its name is gone. */
static Imatrix *open_uncached(GBytes *file, GError **error)
{
    g_autofree char *name = g_strdup_printf("quantplan-imatrix-%08x", g_random_int());
    g_autofree char *path = g_build_filename(g_get_tmp_dir(), name, NULL);
    if (!path_store(path, g_bytes_get_data(file, NULL), g_bytes_get_size(file), error))
        return NULL;
    Imatrix *imatrix = imatrix_open(path, error);
    unlink(path);
    return imatrix;
}

static Imatrix *find_or_measure(const Calibration *calibration, GPtrArray *warnings, GError **error)
{
    g_autofree char *path = cached_path(calibration, error);
    /* A working folder is kept to see the work. */
    bool is_cached = path && !calibration->folder && checksum_file_is_intact(path);
    Imatrix *cached = is_cached ? imatrix_open(path, NULL) : NULL;
    if (cached || !path)
        return cached;
    g_autoptr(GBytes) file = imatrix_compute(calibration, error);
    if (!file)
        return NULL;
    g_autoptr(GError) failure = NULL;
    if (cache_store(path, g_bytes_get_data(file, NULL), g_bytes_get_size(file), MAX_CACHES,
                    &failure))
        return imatrix_open(path, error);
    warnings_add(warnings, "the importance matrix is not kept for another run: %s",
                 failure->message);
    return open_uncached(file, error);
}

static void count_experts(const Imatrix *imatrix, const Export *export, ImatrixCoverage *coverage)
{
    for (size_t i = 0; i < export->tensor_count; i++) {
        const ImatrixEntry *entry = imatrix_find(imatrix, export->tensors[i].name);
        const View *view = export->tensors[i].view;
        if (entry && view->shape.rank == 3) {
            coverage->experts += view->shape.dims[0];
            coverage->unreached += entry->unreached;
        }
    }
}

Imatrix *imatrix_compute_cached(const Calibration *calibration, GPtrArray *warnings, GError **error)
{
    Imatrix *imatrix = find_or_measure(calibration, warnings, error);
    ImatrixCoverage coverage = {0};
    if (imatrix)
        count_experts(imatrix, calibration->network->export, &coverage);
    if (coverage.unreached > 0)
        warnings_add(warnings,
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
