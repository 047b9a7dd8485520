/* The table of each tensor's error in each type, as far as it is known, with its cache on disk; and
 * the error of a set of tensors, while only some of theirs are known. preview.h fills the table. */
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

/* A measurement's NMSE alone: small enough to add up a whole model's at every key press. */
typedef struct {
    float nmse;
    Certainty certainty;
} NmseEstimate;

typedef struct {
    uint32_t tensor;
    TypeSlot slot; /* of a type that fits the tensor */
} MeasureRequest;

/* Each array is by slot, then by tensor. */
typedef struct {
    size_t tensor_count;
    ErrorMeasurement *slots[TYPE_SLOT_COUNT]; /* all zeros, and so no memory, until one is put */
    /* A type that holds a tensor's values exactly is known to lose nothing unmeasured. */
    NmseEstimate *estimates[TYPE_SLOT_COUNT];
    NmseEstimate *weighted[TYPE_SLOT_COUNT]; /* by the importance matrix; all NULL without one */
    char *cache; /* the entry's path; NULL for a model that has no files */
    bool changed;
} Measurements;

/* Starts from what an earlier run cached for the same files, importance matrix and encoders, and
 * the same `recipe`: text that stands for whatever else decides the errors. */
Measurements *measurements_open(const Encoder *encoder, const char *recipe);
/* Takes the contents of a cache's entry: all of them or, if any make no sense, none. */
bool measurements_restore(Measurements *measurements, GBytes *contents);
/* Updates the cache. Failing to is no error: the tensors are then measured again. */
void measurements_close(Measurements *measurements);

void measurements_put(Measurements *measurements, size_t tensor, TypeSlot slot,
                      const ErrorMeasurement *measurement);

/* The error of a set of tensors. All zeros is an empty one. */
typedef struct {
    MeanError lossy[TYPE_SLOT_COUNT];      /* of the tensors that are known to lose something */
    uint64_t unknown[TYPE_SLOT_COUNT];     /* weights */
    uint64_t weights[CERTAINTY_EXACT + 1]; /* by certainty */
    size_t unknown_tensors;
} ErrorSum;

static inline void error_sum_add(ErrorSum *sum, NmseEstimate estimate, TypeSlot slot,
                                 uint64_t weights)
{
    sum->weights[estimate.certainty] += weights;
    if (estimate.certainty == CERTAINTY_UNKNOWN) {
        sum->unknown[slot] += weights;
        sum->unknown_tensors++;
    } else if (estimate.certainty == CERTAINTY_ESTIMATE || estimate.nmse > 0) {
        mean_error_add(&sum->lossy[slot], estimate.nmse, weights);
    }
}

uint64_t error_sum_weights(const ErrorSum *sum);

/* Tensors that are still unknown are taken to lose as much as the known ones of their type, so the
 * sum is unknown until each type has one. It is exact only when all of them are. */
NmseEstimate error_sum_estimate(const ErrorSum *sum);
