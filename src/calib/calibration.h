/* What every calibrated method starts from: a model ready to run, and the tokens to run it on. */
#pragma once

#include "nn/forecast.h"

/* In place of a file: text that the model generates itself. */
#define CALIBRATION_SELF "self"

typedef struct {
    const char *text;              /* a file, CALIBRATION_SELF, or NULL for the built-in text */
    size_t samples;                /* sequences of CORPUS_LENGTH tokens */
    size_t generated_samples;      /* further ones, which the model generates */
    const char *pre_tokenizer;     /* NULL, or a name in place of the model's own */
    bool keep_temp;                /* leave a working folder, and tell its path */
    const char *checkpoint_folder; /* or NULL; see checkpoint.h */
    Runtime runtime;
} CalibrationRequest;

typedef struct {
    Network *network;
    Sequences *sequences;
    Runtime runtime;
    char *dataset;                 /* the text's name, without its folder */
    char *folder;                  /* the working folder, if it is kept; or NULL */
    const char *checkpoint_folder; /* the request's */
} Calibration;

/* `export` is GGUF-side, and must outlive the result. Where the model has to generate the text,
 * this takes long, and begins a stage of the progress. */
Calibration *calibration_open(const Export *export, const CalibrationRequest *request,
                              GPtrArray *warnings, GError **error);
void calibration_free(Calibration *calibration);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Calibration, calibration_free)

/* The calibration on its first `count` sequences alone. It borrows from the whole one, and from
 * `room`. */
Calibration calibration_truncated(const Calibration *calibration, size_t count, Sequences *room);

/* The GGUF-side export to run, where the plan's own export is for another format. */
Export *calibration_export(const Model *model, GError **error);

/* Refuses a folder whose architecture does not support calibration. Its export would fail too, but
 * with advice on formats. */
bool calibration_check_kind(const Model *model, GError **error);

/* The network that calibration_open would run, or its refusal. Neither reads any weights. */
Network *calibration_network(const Export *export, GError **error);
bool calibration_check(const Export *export, GError **error);

/* The name by which a calibrated file's metadata refers to this text, as a new string. */
char *calibration_dataset(const char *text);

/* Adds to a cache's key all that decides a forward pass: model, tokens and arithmetic. */
bool calibration_add_to_key(const Calibration *calibration, GChecksum *key, GError **error);

/* The cost of one forward pass. */
static inline Forecast calibration_forecast(const Calibration *calibration)
{
    return forecast_forward(calibration->network, calibration->sequences->count,
                            calibration->sequences->length, &calibration->runtime);
}

/* "Calibrating on 64 sequences" */
ShortText calibration_activity(size_t sequences);

/* Tells the forecast, and begins the stage "Calibrating" with `passes` forward passes to go. */
bool calibration_begin(const Calibration *calibration, const Forecast *forecast, unsigned passes,
                       GError **error);
