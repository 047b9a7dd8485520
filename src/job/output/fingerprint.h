/* Digests of what decides an output's bytes, by which a run knows whether earlier work serves it,
 * and can say what differs where it does not. */
#pragma once

#include "base/progress.h"
#include "job/output/file_map.h"
#include "job/output/journal.h"

/* A journal keeps them by these numbers. */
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
    FINGERPRINT_OPTIONS, /* the format, its coding and the encoders */
    FINGERPRINT_TYPES,
    FINGERPRINT_OFFSETS,  /* which matter only once weights are written */
    FINGERPRINT_CONTENTS, /* every byte of the source; all zeros until fingerprint_read_source */
    FINGERPRINT_COUNT
} FingerprintFieldId;

typedef struct {
    FingerprintField fields[FINGERPRINT_COUNT];
    Digest origin; /* of all that decides what each type makes of each tensor */
} Fingerprint;

/* Fails where the calibration data cannot be read. `sibling` is NULL, or one of the same source,
 * which spares reading that again. */
bool fingerprint_take(Fingerprint *fingerprint, const FileMap *map, const Fingerprint *sibling,
                      GError **error);
/* Fills in FINGERPRINT_CONTENTS, by which work outlasts a touch or a copy of a large source.
 * `progress` is only asked whether it is cancelled, and may be NULL. */
bool fingerprint_read_source(Fingerprint *fingerprint, const Model *model, const Progress *progress,
                             GError **error);

/* What differs from the journal's run, as a new string such as "the plan has changed (--samples was
 * 4)"; or NULL. Where the journal knows the source's contents, it reads those of `model`, unless
 * that is NULL. */
char *fingerprint_find_change(Fingerprint *fingerprint, const Model *model, const Journal *journal);
