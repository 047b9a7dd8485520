/* An open model, ready to be planned: its tensors as the target names them, and what plans ask
 * about those names. Answers are remembered, which keeps a layout quick enough to redo at every
 * key press; for that reason a catalog serves one thread. */
#pragma once

#include "export/gguf/projector/projector.h"
#include "formats/storage.h"
#include "plan/plan.h"

typedef struct Catalog {
    Model *model;
    Model **model_box; /* counts the catalogs that share it */
    Export *export;
    const ExportTensor *tensors; /* the export's */
    size_t count;
    PresetFacts *facts;
    uint32_t *name_bytes; /* what each tensor's name takes in a header, for each of its parts */
    GArray *collision_suspects; /* see name_collisions.h */
    /* Tensors of one kind can take the same types, and are stored alike in each. A large model has
     * only a few. */
    uint32_t *kinds;
    size_t kind_count;
    const Type *float_type;  /* the model's own */
    uint64_t common_columns; /* see SchemeRequest */
    char *source;            /* a key for the plan's model and LoRAs */
    char *family;
    char *overrides_key; /* for what the plan changes in the export */
    GString *names;    /* all that each tensor answers to, one after another, each ended by a NUL */
    size_t *name_ends; /* of each tensor's */
    GHashTable *answers;
    /* Where the container describes the model: its network, or else why calibration cannot run it.
     */
    Network *network;
    GError *why_no_calibration;
    /* Of a multimodal model as GGUF. If the projector has an export, a second catalog owns that. */
    Projector projector;
    struct Catalog *projector_catalog;
} Catalog;

/* Opens the plan's model for the plan's format. `earlier` is NULL, or a catalog whose model is
 * shared if it is the same one. */
Catalog *catalog_open(const Plan *plan, const Catalog *earlier, GError **error);
/* The same for a plan to start from, which suit_plan_to_model may change. */
Catalog *catalog_open_suited(Plan *plan, GError **error);
/* Whether opening that plan would give this catalog. */
bool catalog_serves(const Catalog *catalog, const Plan *plan);
void catalog_free(Catalog *catalog);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Catalog, catalog_free)

/* The export that calibration runs, which has GGUF's names and metadata: the catalog's own, or else
 * a new one, which `*converted` then owns. */
const Export *catalog_runnable_export(const Catalog *catalog, Export **converted, GError **error);

/* What the plan asks of the format. */
FormatTarget catalog_target(const Catalog *catalog, const Plan *plan);

/* A key, as a new string, that is the same for two plans only if each type gives a tensor the same
 * values. */
char *catalog_recipe(const Catalog *catalog, const Plan *plan);

/* Visits a tensor, and then each that is fused with it. */
#define FOR_FUSED(member, catalog, tensor)                                                         \
    for (size_t member = (tensor), member##_visits = 0;                                            \
         !member##_visits++ || (member) != (tensor);                                               \
         (member) += (size_t)(catalog)->facts[member].next_fused)

static inline uint64_t catalog_weights(const Catalog *catalog, size_t tensor)
{
    return catalog->facts[tensor].weights;
}

typedef struct {
    uint32_t *tensors; /* in order */
    size_t count;
} Matches;

/* The tensors that a valid pattern matches by their source's or their target's name. A tied
 * embedding answers to the output layer's names too. */
const Matches *catalog_match(const Catalog *catalog, const char *pattern);

/* The tensors that have this text in one of those names. */
const Matches *catalog_containing(const Catalog *catalog, const char *text);

/* For a pattern that matches nothing: the name that comes closest. */
const char *catalog_nearest(const Catalog *catalog, const char *pattern);
