#include "eval/measurements.h"

#include "encode/cache_key.h"
#include "encode/encoding.h"
#include "quant/codec.h"

#include <math.h>
#include <string.h>

/* Raise it when sampling or a Record changes. A change of encoder is noticed without it. */
#define CACHE_VERSION "3"

enum { MOST_CACHES = 50 };

/* The cache is a run of these, for this machine alone. */
typedef struct {
    uint32_t tensor;
    uint16_t slot;
    uint16_t certainty;
    Stats stats;
} Record;

struct Figures {
    size_t tensor_count;
    Figure *slots[SLOT_COUNT]; /* all zeros, and so no memory, until a figure is put */
    Estimate *estimates[SLOT_COUNT];
    Estimate *weighted[SLOT_COUNT]; /* all NULL without an importance matrix */
    char *cache;                    /* NULL for a model that has no files */
    bool changed;
};

enum { PROBE_LENGTH = 1024 };

static void digest_codings(GChecksum *digest, const Target *target, const float *weights)
{
    CodedStore store = {0};
    float decoded[PROBE_LENGTH];
    for (TypeId id = TYPE_DECODED_COUNT; id < TYPE_NAMED_COUNT; id++) {
        Storage storage = storage_of(target, type_get(id), &(Shape){2, {1, PROBE_LENGTH}}, NULL);
        if (!storage.fits)
            continue;
        Coded coded = coded_in(&store, &storage.coding, PROBE_LENGTH, 0, PROBE_LENGTH);
        coded.shared.scale = 1;
        coding_encode(&storage.coding, weights, &coded);
        coding_decode(&storage.coding, &coded, decoded);
        g_checksum_update(digest, (const guchar *)decoded, sizeof decoded);
    }
    coded_store_clear(&store);
}

void figures_digest_encoders(GChecksum *digest, const Target *target)
{
    float weights[PROBE_LENGTH], importance[PROBE_LENGTH], blocks[PROBE_LENGTH];
    for (int i = 0; i < PROBE_LENGTH; i++) {
        weights[i] = (float)(i * 7919 % 1009 - 504) / (float)(1 + i * 31 % 17);
        importance[i] = (float)(1 + i * 13 % 29);
    }
    digest_codings(digest, target, weights);
    for (TypeId id = 0; id < TYPE_ENCODED_COUNT; id++) {
        for (int weighted = 0; weighted < 2; weighted++) {
            codec_encode(type_get(id), weights, 1, PROBE_LENGTH, weighted ? importance : NULL,
                         blocks);
            g_checksum_update(digest, (const guchar *)blocks,
                              (gssize)type_bytes(type_get(id), PROBE_LENGTH));
        }
    }
}

static char *figures_path(const Encoder *encoder, const char *recipe)
{
    const Export *export = encoder->export;
    const Model *model = export->model;
    if (model->inputs->len == 0)
        return NULL;
    g_autoptr(GChecksum) digest = cache_key_new(CACHE_VERSION);
    g_checksum_update(digest, (const guchar *)recipe, -1);
    figures_digest_encoders(digest, &encoder->target);
    cache_key_add_model(digest, model);
    if (encoder->imatrix)
        cache_key_add_file(digest, encoder->imatrix->input);
    /* The same files give other tensors when config.json changes or goes. */
    for (size_t i = 0; i < export->tensor_count; i++) {
        const ExportTensor *tensor = &export->tensors[i];
        g_checksum_update(digest, (const guchar *)tensor->name, -1);
        g_checksum_update(digest, (const guchar *)&tensor->view->rows, sizeof tensor->view->rows);
    }
    return cache_path("figures", digest);
}

static bool is_sound(const Figures *figures, const Record *record)
{
    const Stats *stats = &record->stats;
    return record->tensor < figures->tensor_count && record->slot < SLOT_COUNT &&
           (record->certainty == FIGURE_ESTIMATE || record->certainty == FIGURE_EXACT) &&
           stats->signal >= 0 && stats->noise >= 0 && isfinite(stats_nmse(stats)) &&
           stats->weighted_noise >= 0 && isfinite(stats_weighted_nmse(stats));
}

bool figures_restore(Figures *figures, GBytes *contents)
{
    size_t size;
    const Record *records = g_bytes_get_data(contents, &size);
    size_t count = size / sizeof(Record);
    for (size_t i = 0; i < count; i++)
        if (!is_sound(figures, &records[i]))
            return false;
    for (size_t i = 0; i < count; i++)
        figures_put(figures, records[i].tensor, (Slot)records[i].slot,
                    &(Figure){records[i].stats, records[i].certainty});
    figures->changed = false;
    return true;
}

static void load(Figures *figures)
{
    g_autoptr(GBytes) contents =
        cache_load(figures->cache, figures->tensor_count * SLOT_COUNT * sizeof(Record));
    if (contents)
        figures_restore(figures, contents);
}

static void save(const Figures *figures)
{
    g_autoptr(GArray) records = g_array_new(FALSE, FALSE, sizeof(Record));
    for (Slot slot = 0; slot < SLOT_COUNT; slot++) {
        for (uint32_t tensor = 0; tensor < figures->tensor_count; tensor++) {
            /* Asked first, to leave untouched the pages that hold no figure. */
            if (figures->estimates[slot][tensor].certainty < FIGURE_ESTIMATE)
                continue;
            const Figure *figure = &figures->slots[slot][tensor];
            Record record = {tensor, slot, (uint16_t)figure->certainty, figure->stats};
            if (figure->certainty >= FIGURE_ESTIMATE)
                g_array_append_val(records, record);
        }
    }
    cache_keep(figures->cache, records->data, records->len * sizeof(Record), MOST_CACHES, NULL);
}

Figures *figures_open(const Encoder *encoder, const char *recipe)
{
    const Export *export = encoder->export;
    Figures *figures = g_new0(Figures, 1);
    figures->tensor_count = export->tensor_count;
    for (Slot slot = 0; slot < SLOT_COUNT; slot++) {
        figures->slots[slot] = g_new0(Figure, export->tensor_count);
        figures->estimates[slot] = g_new0(Estimate, export->tensor_count);
    }
    for (size_t i = 0; i < export->tensor_count; i++) {
        const View *view = export->tensors[i].view;
        figures->estimates[slot_of(view->type)][i].certainty = FIGURE_EXACT;
        if (encoding_is_lossless(view, type_get(TYPE_F32)))
            figures->estimates[TYPE_F32][i].certainty = FIGURE_EXACT;
    }
    for (Slot slot = 0; encoder->imatrix && slot < SLOT_COUNT; slot++)
        figures->weighted[slot] =
            g_memdup2(figures->estimates[slot], export->tensor_count * sizeof(Estimate));
    figures->cache = figures_path(encoder, recipe);
    if (figures->cache)
        load(figures);
    return figures;
}

void figures_close(Figures *figures)
{
    if (figures->cache && figures->changed)
        save(figures);
    for (Slot slot = 0; slot < SLOT_COUNT; slot++) {
        g_free(figures->slots[slot]);
        g_free(figures->estimates[slot]);
        g_free(figures->weighted[slot]);
    }
    g_free(figures->cache);
    g_free(figures);
}

const Figure *figures_get(const Figures *figures, size_t tensor, Slot slot)
{
    return &figures->slots[slot][tensor];
}

const Estimate *const *figures_estimates(const Figures *figures)
{
    return (const Estimate *const *)figures->estimates;
}

const Estimate *const *figures_weighted_estimates(const Figures *figures)
{
    return (const Estimate *const *)(figures->weighted[0] ? figures->weighted : figures->estimates);
}

void figures_put(Figures *figures, size_t tensor, Slot slot, const Figure *figure)
{
    Estimate *estimate = &figures->estimates[slot][tensor];
    if (estimate->certainty != FIGURE_EXACT || figure->certainty == FIGURE_FAILED) {
        *estimate = (Estimate){(float)stats_nmse(&figure->stats), figure->certainty};
        if (figures->weighted[slot])
            figures->weighted[slot][tensor] =
                (Estimate){(float)stats_weighted_nmse(&figure->stats), figure->certainty};
    }
    figures->slots[slot][tensor] = *figure;
    figures->changed = true;
}
