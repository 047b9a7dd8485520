/* Digests of what decides an output's bytes, by which a run knows whether earlier work serves it,
 * and can say what differs where it does not. */
#pragma once

#include "base/progress.h"
#include "job/output/file_map.h"
#include "job/output/journal.h"

/* A journal keeps them by these numbers. */
typedef enum {
    ASPECT_RELEASE,
    ASPECT_SOURCE, /* its files, as cache_key_add_file knows them */
    ASPECT_CONFIG, /* and how adapters are merged */
    ASPECT_METHOD,
    ASPECT_TEXT,
    ASPECT_SAMPLES,
    ASPECT_EFFORT,
    ASPECT_PROCESSOR,
    ASPECT_IMATRIX,
    ASPECT_OPTIONS, /* the format, its coding and the encoders */
    ASPECT_TYPES,
    ASPECT_OFFSETS,  /* which matter only once weights are written */
    ASPECT_CONTENTS, /* every byte of the source; all zeros until fingerprint_read_source */
    ASPECT_COUNT
} AspectId;

typedef struct {
    Aspect aspects[ASPECT_COUNT];
    Digest origin; /* of all that decides what each type makes of each tensor */
} Fingerprint;

/* Fails where the calibration data cannot be read. `sibling` is NULL, or one of the same source,
 * which spares reading that again. */
bool fingerprint_take(Fingerprint *fingerprint, const Placing *placing, const Fingerprint *sibling,
                      GError **error);
/* Fills in ASPECT_CONTENTS, by which work outlasts a touch or a copy of a large source. `progress`
 * is only asked whether it is cancelled, and may be NULL. */
bool fingerprint_read_source(Fingerprint *fingerprint, const Model *model, const Progress *progress,
                             GError **error);

/* What differs from the journal's run, as a new string such as "the plan has changed (--samples was
 * 4)"; or NULL. Where the journal knows the source's contents, it reads those of `model`, unless
 * that is NULL. */
char *fingerprint_find_change(Fingerprint *fingerprint, const Model *model, const Journal *journal);
