/* A model as its source holds it: a table of tensors, with the files and settings around them. */
#pragma once

#include "container/gguf/metadata.h"
#include "formats/format.h"
#include "model/view.h"

#include <jansson.h>

typedef struct {
    char *name;
    View *view;
} Tensor;

/* A companion file that an adapter brings, in place of the model's own of that name. */
typedef struct {
    char *path;       /* for messages */
    GBytes *contents; /* NULL if the model's file is removed and not replaced */
} AdapterFile;

/* An adapter that has been merged. */
typedef struct {
    char *name; /* as the user knows it */
    double strength;
    bool in_model_folder; /* it lay beside the weights, and needed no --lora */
    /* Whether the adapter changed the tokens or their files; and the embedding's rows after it, or
     * 0. */
    bool changes_tokenizer;
    uint64_t n_vocab;
} MergedAdapter;

typedef struct {
    char *path;         /* as it was given */
    char *name;         /* for people; the same however the path was spelled */
    char *architecture; /* general.architecture or model_type; NULL when the source has neither */
    bool synthetic;
    bool quantizes_activations; /* its config also quantizes the layers' inputs */

    Tensor *tensors; /* never empty; in natural order of their names */
    size_t tensor_count;
    uint64_t weight_count;
    uint64_t weight_bytes;
    GPtrArray *inputs; /* of Input: the files that hold the tensors */

    GgufMetadata *metadata;    /* for a GGUF source, without the keys of splitting; else NULL */
    const Format *format;      /* of a safetensors source's quantized layers; NULL if it has none */
    json_t *notes;             /* a safetensors source's __metadata__, or NULL */
    json_t *config;            /* config.json, or NULL */
    const char *config_name;   /* NULL, or the static name of the file that it was made from */
    json_t *description;       /* the user's own, of its architecture; or NULL */
    char *description_path;    /* where that was read */
    char *folder;              /* where config.json and its companions lie, or NULL */
    struct HubRepository *hub; /* for a model on the hub; see fetch.h */
    GHashTable *builtin_files; /* name to GBytes: stands in for the folder of a built-in model */
    GHashTable *adapter_files; /* from a name within the folder to its AdapterFile */
    GArray *adapters;          /* of MergedAdapter, in order */

    GPtrArray *layers;      /* of StoredLayer, which the views point to */
    GData *shared;          /* state that views share, such as the LoRA cache */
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

/* Whether the model is a diffusion model in a file of its own, to judge by its tensors' names. */
bool model_is_diffusion_checkpoint(const Model *model);

/* The type that holds most of the weights. */
const Type *model_main_type(const Model *model);
/* The same as the source stores them: int4 for a quantized folder, whose views are F32. */
const Type *model_main_stored_type(const Model *model);

/* Reads a companion file, such as tokenizer.json, or an adapter's replacement for it. A missing
 * file is no error, and gives NULL. The caller owns the result. */
bool model_read_file(const Model *model, const char *name, GBytes **contents, GError **error);
bool model_read_json(const Model *model, const char *name, json_t **document, GError **error);
/* A companion's path, as a new string for messages. */
char *model_file_path(const Model *model, const char *name);

/* Whether an adapter replaces or removes the model's own file of that name. */
bool model_file_is_replaced(const Model *model, const char *name);
/* The names of the files that adapters bring, sorted, such as tokenizer.json or
 * additional_chat_templates/tool_use.jinja. The new array borrows them. */
GPtrArray *model_adapter_file_names(const Model *model);
/* Takes a reference to `contents`, which a NUL must follow. NULL contents remove the file. */
void model_replace_file(Model *model, const char *name, const char *path, GBytes *contents);

/* The companions in a subfolder ("" for the model's own) whose names end in `suffix`, as a new
 * sorted array. */
GPtrArray *model_list_files(const Model *model, const char *folder, const char *suffix);

/* To build a model: model_new, model_add_tensor for every tensor, then model_finish, which sorts
 * and counts them, and refuses an empty model or a duplicate name. */
Model *model_new(const char *path);
/* A new model with another's name, config.json and companions, but no tensors or metadata. */
Model *model_new_like(const Model *other, const char *path);
void model_add_tensor(Model *model, const char *name, View *view); /* takes the view */
/* Gives a tensor another view, or NULL to mark it for model_drop_tensors. The model keeps the old
 * view, which others may borrow. */
void model_replace_view(Model *model, Tensor *tensor, View *view);
/* Removes the tensors whose view is NULL. Pointers to the others become invalid. */
void model_drop_tensors(Model *model);

bool model_finish(Model *model, GError **error);
/* Counts the weights again, after some tensors have changed shape. */
void model_count_weights(Model *model);

#define MODEL_CLASS_GENERATES "(ForCausalLM|LMHeadModel|ForConditionalGeneration)$"
/* As LLM2Vec and NVIDIA name a decoder that they run without its causal mask. */
#define MODEL_CLASS_BIDIRECTIONAL "Bidirectional|NonCausal|.Bi(Model|For)|.EncoderModel$"

/* Whether a regular expression is found in the first of the config's `architectures`. */
bool model_class_matches(const json_t *config, const char *pattern);
