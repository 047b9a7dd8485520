/* What an unfinished run has safely on disk, as records that are only ever appended. Each has a
 * checksum, so one that a crash tore ends the journal. */
#pragma once

#include "base/digest.h"
#include "measure/slices.h"

typedef struct {
    uint64_t tensor;
    Stats stats;
} TensorFigures;

typedef struct {
    size_t bytes;        /* of the sound records; 0 where there is no journal to speak of */
    Digest source, plan; /* what the run was for */
    Frontier written;    /* all before it is on disk */
    GArray *figures;     /* of TensorFigures, whose tensors the reader must check */
    bool sealed;         /* the files are complete, and some may have their names */
    Digest seal;         /* of those files' identities */
} Journal;

/* Takes any bytes at all. */
Journal journal_parse(const void *bytes, size_t size);
void journal_clear(Journal *journal);

/* Each appends a record. A journal starts with the first. */
void journal_put_start(GByteArray *records, Digest source, Digest plan);
void journal_put_figures(GByteArray *records, const TensorFigures *figures);
void journal_put_written(GByteArray *records, Frontier written);
void journal_put_seal(GByteArray *records, Digest seal);
