/* An open model, ready to be planned: its tensors as the target names them, and what plans ask
 * about those names. Answers are remembered, which keeps a layout quick enough to redo at every
 * key press; for that reason a catalog serves one thread. */
#pragma once

#include "plan/preset.h"

typedef struct {
    Model *model;
    Export *export;
    const ExportTensor *tensors; /* the export's */
    size_t count;
    PresetFacts *facts;
    uint64_t table_bytes; /* of the tensors' entries in the file's header */
    GString *names;    /* all that each tensor answers to, one after another, each ended by a NUL */
    size_t *name_ends; /* of each tensor's */
    GHashTable *answers;
} Catalog;

Catalog *catalog_open(const char *path, GError **error);
void catalog_free(Catalog *catalog);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Catalog, catalog_free)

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
