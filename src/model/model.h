/* A model as its source holds it: a table of tensors, with the files and settings around them. */
#pragma once

#include "format/formats/format.h"
#include "format/gguf_metadata.h"
#include "model/view.h"

#include <jansson.h>

typedef struct {
    char *name;
    View *view;
} Tensor;

typedef struct {
    char *path;         /* as it was given */
    char *name;         /* for people; the same however the path was spelled */
    char *architecture; /* general.architecture or model_type; NULL when the source has neither */
    bool synthetic;
    bool rounds_activations; /* its config has readers quantize the layers' inputs too */

    Tensor *tensors; /* never empty; in natural order of their names */
    size_t tensor_count;
    uint64_t weight_count;
    uint64_t weight_bytes;
    GPtrArray *inputs; /* of Input: the files that hold the tensors */

    GgufMetadata *metadata;    /* for a GGUF source, without the keys of splitting; else NULL */
    const Format *format;      /* of a safetensors source's quantized layers; NULL if it has none */
    json_t *notes;             /* a safetensors source's __metadata__, or NULL */
    json_t *config;            /* config.json, or NULL */
    char *folder;              /* where config.json and its companions lie, or NULL */
    struct HubRepository *hub; /* for a model that was named on the hub; see hub/fetch.h */
    GHashTable *builtin_files; /* name to GBytes: stands in for the folder of a built-in model */

    GPtrArray *layers;      /* of StoredLayer, which the views point to */
    GData *shared;          /* what views share that needs more than g_free */
    GArray *merged_factors; /* of double: the strength and scale of each change by a LoRA */
    GPtrArray *owned;       /* anything else that the views need, freed with g_free */
    GPtrArray *warnings;
} Model;

#define MODEL_DEMO "demo"

/* Opens a folder, a safetensors or GGUF file, a hub name or MODEL_DEMO. Reads headers only. */
Model *model_open(const char *path, GError **error);
void model_free(Model *model);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Model, model_free)

const Tensor *model_find(const Model *model, const char *name);

/* The type that holds most of the weights. */
const Type *model_main_type(const Model *model);
/* Likewise as the source stores them: int4 for a quantized folder, whose views are F32. */
const Type *model_main_stored_type(const Model *model);

/* A companion of config.json, such as tokenizer.json. A missing one is no error: the result is
 * then NULL. The caller owns the result. */
bool model_read_file(const Model *model, const char *name, GBytes **contents, GError **error);
bool model_read_json(const Model *model, const char *name, json_t **document, GError **error);

/* For the code that opens each kind of source: start, add every tensor, then finish, which sorts
 * and totals them and refuses a model with none or with a name that comes twice. */
Model *model_new(const char *path);
/* One that shares another's name, config.json and companions, but not its tensors or metadata. */
Model *model_new_like(const Model *other, const char *path);
void model_add_tensor(Model *model, const char *name, View *view); /* takes the view */
bool model_finish(Model *model, GError **error);
