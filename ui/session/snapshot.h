/* What a layout came to, kept small so that many can be compared. */
#pragma once

#include "eval/preview.h"
#include "plan/layout/layout.h"

typedef struct {
    Plan *plan;
    char *recipe; /* the catalog's */
    ShortText name;
    ShortText method; /* what follows the name, such as " + awq"; may be empty */
    size_t samples;   /* that the method calibrates on */
    uint64_t bytes;
    double bits_per_weight;
    TypeSlot *slots; /* for each tensor */
    size_t count;
    NmseEstimate error;
    NmseEstimate other_error; /* as it last was under the other weighting */
    double kld;               /* predicted, and kept current only in Alternatives; else NAN */
} Snapshot;

Snapshot *snapshot_new(const Layout *layout);
void snapshot_free(Snapshot *snapshot);
void snapshot_measure(Snapshot *snapshot, const NmseEstimate *const *estimates,
                      const Catalog *catalog);

/* Whether they would round a tensor of one type alike. */
bool snapshot_same_method(const Snapshot *a, const Snapshot *b);

/* A new array of the MeasureRequests that their errors need. NULL snapshots are skipped. */
GArray *snapshot_requests(Snapshot *const *snapshots, size_t count, size_t tensor_count);
