/* The error of each tensor in each type, as far as it is known, and its cache on disk. */
#pragma once

#include "encode/encoder.h"
#include "encode/error_stats.h"

/* In rising order. */
typedef enum { CERTAINTY_UNKNOWN, CERTAINTY_FAILED, CERTAINTY_ESTIMATE, CERTAINTY_EXACT } Certainty;

typedef struct {
    ErrorStats stats; /* of the sampled rows alone, for an estimate */
    Certainty certainty;
} ErrorMeasurement;

/* A figure's NMSE alone, small enough that a whole model's add up at every key press. */
typedef struct {
    float nmse;
    Certainty certainty;
} NmseEstimate;

/* A type as one byte: its TypeId, or the last slot for a tensor that is copied as it is. */
typedef uint8_t TypeSlot;
#define TYPE_SLOT_COPIED ((TypeSlot)TYPE_NAMED_COUNT)
#define TYPE_SLOT_COUNT ((TypeSlot)(TYPE_NAMED_COUNT + 1))

typedef uint64_t TypeSlotSet; /* a bit for each */
_Static_assert(TYPE_SLOT_COUNT <= 8 * sizeof(TypeSlotSet), "SlotSet needs more bits");

typedef struct {
    uint32_t tensor;
    TypeSlot slot; /* of a type that fits the tensor */
} MeasureRequest;

static inline TypeSlot slot_of(const Type *type)
{
    return (TypeSlot)MIN(type_index(type), TYPE_SLOT_COPIED);
}

static inline const Type *slot_type(TypeSlot slot, const ExportTensor *tensor)
{
    return slot == TYPE_SLOT_COPIED ? tensor->view->type : type_get(slot);
}

typedef struct Measurements Measurements;

/* Starts from what an earlier run cached for the same files, importance matrix and encoders, and
 * the same `recipe`: text that stands for whatever else decides the figures. */
Measurements *measurements_open(const Encoder *encoder, const char *recipe);
/* Takes what a file of the cache holds: all of it or, if any is unsound, none. */
bool measurements_restore(Measurements *measurements, GBytes *contents);
/* Updates the cache. Failing to is no error: the figures are then measured again. */
void measurements_close(Measurements *measurements);

const ErrorMeasurement *measurements_get(const Measurements *measurements, size_t tensor,
                                         TypeSlot slot);
/* For each slot, an array with an entry for each tensor, kept current. A type that holds a tensor's
 * values exactly is known to lose nothing before it is measured. */
const NmseEstimate *const *measurements_estimates(const Measurements *measurements);
/* Likewise, weighted by the importance matrix if there is one. */
const NmseEstimate *const *measurements_weighted_estimates(const Measurements *measurements);
void measurements_put(Measurements *measurements, size_t tensor, TypeSlot slot,
                      const ErrorMeasurement *measurement);

/* Adds to a cache's key what each encoder makes of a probe, so that a change of one is noticed. */
void cache_key_add_encoders(GChecksum *digest, const FormatTarget *target);
