/* An output's fingerprint: a digest for each of the things that decide its bytes. Unfinished work
 * is resumed only if its journal has the same fields, and the first field that differs gives the
 * reason why not. --reuse compares one digest, the origin. */
#pragma once

#include "base/progress.h"
#include "job/output/file_map.h"
#include "job/output/journal.h"

/* Journals store these numbers. */
typedef enum {
    FINGERPRINT_RELEASE,
    FINGERPRINT_SOURCE, /* its files, as cache_key_add_file knows them */
    FINGERPRINT_CONFIG, /* and how adapters are merged */
    FINGERPRINT_METHOD,
    FINGERPRINT_TEXT,
    FINGERPRINT_SAMPLES,
    FINGERPRINT_EFFORT,
    FINGERPRINT_PROCESSOR,
    FINGERPRINT_IMATRIX,
    FINGERPRINT_OPTIONS, /* the format, its scheme and the encoders */
    FINGERPRINT_TYPES,
    FINGERPRINT_OFFSETS,  /* which matter only once weights are written */
    FINGERPRINT_CONTENTS, /* every byte of the source; all zeros until fingerprint_read_source */
    FINGERPRINT_COUNT
} FingerprintFieldId;

typedef struct {
    FingerprintField fields[FINGERPRINT_COUNT];
    /* Of the fields before FINGERPRINT_TYPES: all that decides a tensor's bytes in a given type.
     * Under a method that makes tensors depend on each other, it covers the types too. */
    Digest origin;
} Fingerprint;

/* Fails where the calibration data cannot be read. `sibling` is NULL, or the fingerprint of another
 * output of the same source, which spares examining the source again. */
bool fingerprint_take(Fingerprint *fingerprint, const FileMap *map, const Fingerprint *sibling,
                      GError **error);
/* Fills in FINGERPRINT_CONTENTS, by which work outlasts a touch or a copy of a large source.
 * `progress` is only asked whether it is cancelled, and may be NULL. */
bool fingerprint_read_source(Fingerprint *fingerprint, const Model *model, const Progress *progress,
                             GError **error);

/* What differs from the run of the journal, as a new string such as "the plan has changed
 * (--samples was 4)"; or NULL. Where the journal knows the source's contents, it reads those of
 * `model`, unless that is NULL. */
char *fingerprint_find_change(Fingerprint *fingerprint, const Model *model, const Journal *journal);
