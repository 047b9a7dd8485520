/* The error of each tensor in each type, as far as it is known, and its cache on disk. */
#pragma once

#include "encode/encoder.h"
#include "encode/error_stats.h"

/* In rising order. */
typedef enum { FIGURE_UNKNOWN, FIGURE_FAILED, FIGURE_ESTIMATE, FIGURE_EXACT } Certainty;

typedef struct {
    Stats stats; /* of the sampled rows alone, for an estimate */
    Certainty certainty;
} Figure;

/* A figure's NMSE alone, small enough that a whole model's add up at every key press. */
typedef struct {
    float nmse;
    Certainty certainty;
} Estimate;

/* A type as one byte: its TypeId, or the last slot for a tensor that is copied as it is. */
typedef uint8_t Slot;
#define SLOT_COPIED ((Slot)TYPE_NAMED_COUNT)
#define SLOT_COUNT ((Slot)(TYPE_NAMED_COUNT + 1))

typedef uint64_t SlotSet; /* a bit for each */
_Static_assert(SLOT_COUNT <= 8 * sizeof(SlotSet), "SlotSet needs more bits");

typedef struct {
    uint32_t tensor;
    Slot slot; /* of a type that fits the tensor */
} Wish;

static inline Slot slot_of(const Type *type)
{
    return (Slot)MIN(type_index(type), SLOT_COPIED);
}

static inline const Type *slot_type(Slot slot, const ExportTensor *tensor)
{
    return slot == SLOT_COPIED ? tensor->view->type : type_get(slot);
}

typedef struct Figures Figures;

/* Starts from what an earlier run cached for the same files, importance matrix and encoders, and
 * the same `recipe`: text that stands for whatever else decides the figures. */
Figures *figures_open(const Encoder *encoder, const char *recipe);
/* Takes what a file of the cache holds: all of it or, if any is unsound, none. */
bool figures_restore(Figures *figures, GBytes *contents);
/* Updates the cache. Failing to is no error: the figures are then measured again. */
void figures_close(Figures *figures);

const Figure *figures_get(const Figures *figures, size_t tensor, Slot slot);
/* For each slot, an array with an entry for each tensor, kept current. A type that holds a tensor's
 * values exactly is known to lose nothing before it is measured. */
const Estimate *const *figures_estimates(const Figures *figures);
/* Likewise, weighted by the importance matrix if there is one. */
const Estimate *const *figures_weighted_estimates(const Figures *figures);
void figures_put(Figures *figures, size_t tensor, Slot slot, const Figure *figure);

/* Adds to a cache's key what each encoder makes of a probe, so that a change of one is noticed. */
void figures_digest_encoders(GChecksum *digest, const Target *target);
