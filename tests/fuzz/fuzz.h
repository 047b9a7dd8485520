/* The fuzz targets, which libFuzzer drives and `make check` replays; see docs/internals/testing.md.
 *
 * A target gives some bytes to a parser, uses what comes out, and aborts where a promise is broken.
 * It runs in a scratch folder, offline, and never opens or writes a path that a manifest names. */
#pragma once

#include "plan/plan.h"

/* Returns whether the parser accepted the bytes. */
typedef bool FuzzFunction(GBytes *input);

FuzzFunction fuzz_gguf, fuzz_safetensors, fuzz_imatrix, fuzz_sentencepiece, fuzz_manifest,
    fuzz_pattern, fuzz_caches, fuzz_journal, fuzz_jinja, fuzz_dataset, fuzz_description;

typedef struct {
    const char *name; /* also that of its folder in the corpus */
    FuzzFunction *run;
} FuzzTarget;

/* Ended by one without a name. */
extern const FuzzTarget fuzz_targets[];

/* Makes the scratch folder, which is also the home and the caches until the program exits. */
void fuzz_start(void);
/* Runs a target in the scratch folder, and leaves that empty. */
bool fuzz_run(const FuzzTarget *target, const void *data, size_t size);

void fuzz_write(const char *path, const void *data, size_t size);
void fuzz_write_bytes(const char *path, GBytes *bytes);

/* Checks that a step failed if and only if it said why, clears the error, and returns `done`. */
static inline bool fuzz_check(bool done, GError **error)
{
    g_assert(done ? !*error : *error && *(*error)->message);
    g_clear_error(error);
    return done;
}
