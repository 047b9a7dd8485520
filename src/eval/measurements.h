/* The error of each tensor in each type, as far as it is known, and its cache on disk. */
#pragma once

#include "encode/encoder.h"
#include "encode/error_stats.h"
#include "encode/type_slot.h"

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

typedef struct {
    uint32_t tensor;
    TypeSlot slot; /* of a type that fits the tensor */
} MeasureRequest;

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
