/* A LoRA's file, with its keys gathered by the module that they change. data/lora_keys.json has
 * each trainer's spellings. */
#pragma once

#include "format/header.h"
#include "model/model.h"

typedef enum {
    KEY_DOWN, /* A */
    KEY_UP,   /* B */
    KEY_UP_BIAS,
    KEY_ALPHA,
    KEY_MAGNITUDE,
    KEY_DIFFERENCE,
    KEY_BIAS_DIFFERENCE,
    KEY_SAVED, /* a whole tensor, trained or copied */
    KEY_SAVED_BIAS,
    KEY_KIND_COUNT
} KeyKind;

typedef struct {
    char *name;
    const StoredTensor *keys[KEY_KIND_COUNT]; /* A and B come together or not at all */
    bool embedding;                           /* the product is the table's transpose */
    bool peft;                                /* its pair has PEFT's names */
} LoraModule;

typedef struct {
    const char *path;
    Header *header;
    json_t *spellings;   /* data/lora_keys.json */
    GPtrArray *modules;  /* of LoraModule, in the file's order */
    GHashTable *by_name; /* to LoraModule */
} Adapter;

/* Opens the file, or a PEFT folder's. It joins the model's inputs. */
Adapter *adapter_open(Model *model, const char *path, GError **error);
void adapter_free(Adapter *adapter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Adapter, adapter_free)

/* Finds the module of each key, and refuses the keys of methods that are not supported. */
bool adapter_sort_keys(Adapter *adapter, GError **error);

/* The way out of a refusal. */
#define LORA_MERGE_ELSEWHERE "merge it with the tool that trained it, and convert the result"
