/* Digests of what decides an output's bytes, by which a run knows whether earlier work serves it.
 * Weights, matrices and texts count by their files' identity, and are not read. */
#pragma once

#include "job/journal.h"
#include "job/placing.h"

typedef struct {
    Digest source;
    Digest origin; /* with it, all that decides what each type makes of each tensor */
    Digest plan;   /* with that, the types and the files */
} Fingerprint;

bool fingerprint_take(Fingerprint *fingerprint, const Placing *placing, GError **error);
