/* A LoRA's file, with its keys gathered by the module that they change. data/lora_keys.json has
 * each trainer's spellings. */
#pragma once

#include "container/header.h"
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
    KEY_TOKENS, /* the trained rows of an embedding */
    KEY_KIND_COUNT
} LoraKeyKind;

typedef struct {
    char *name;
    const StoredTensor *keys[KEY_KIND_COUNT]; /* A and B come together or not at all */
    bool embedding;                           /* the product is the table's transpose */
    bool peft;                                /* its pair has PEFT's names */
    bool
        is_parameter; /* the name is a parameter's, and not its module's; see target_parameters.h */
} LoraModule;

typedef struct {
    const char *path;
    Header *header;
    json_t *key_rules;   /* data/lora_keys.json */
    GPtrArray *modules;  /* of LoraModule, in the file's order */
    GHashTable *by_name; /* to LoraModule, while the keys are sorted */
    bool has_peft_name;  /* its file is named as in PEFT's folder */
} LoraAdapter;

/* The file, as a new string: `path` itself, or the adapter in that folder. */
char *adapter_locate(const char *path, GError **error);

/* Opens the file, or a PEFT folder's. It joins the model's inputs. */
LoraAdapter *adapter_open(Model *model, const char *path, GError **error);
void adapter_free(LoraAdapter *adapter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LoraAdapter, adapter_free)

/* Finds the module of each key, and refuses the keys of methods that are not supported. */
bool adapter_sort_keys(LoraAdapter *adapter, GError **error);

/* Whether two runs of bytes are equal; one that cannot be read is not. */
bool adapter_same_bytes(const Input *one, uint64_t offset, const Input *other,
                        uint64_t other_offset, uint64_t size);
/* Whether two of its keys hold the same values. */
bool adapter_same_keys(const LoraAdapter *adapter, const StoredTensor *one,
                       const StoredTensor *other);

/* The way out of a refusal. */
#define LORA_MERGE_ELSEWHERE "merge it with the tool that trained it, and convert the result"
