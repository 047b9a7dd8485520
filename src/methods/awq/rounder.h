/* What a search needs to score weights by round_trip. */
#pragma once

#include "encode/round_trip.h"

/* The length of the runs of a row that are encoded by themselves, or 0 if rows share scales. */
size_t rounder_unit(const TensorStorage *storage, size_t columns);

/* A Scratch for each thread. */
typedef struct {
    Scratch *each;
    unsigned count;
} Scratches;

Scratches scratches_new(unsigned threads);
void scratches_clear(Scratches *scratches);
