/* A LoRA's file, with its keys grouped by the module that they change. data/lora_keys.json has each
 * trainer's names for them. */
#pragma once

#include "container/header.h"
#include "model/model.h"

typedef enum {
    KEY_DOWN, /* A */
    KEY_UP,   /* B */
    KEY_UP_BIAS,
    KEY_ALPHA,
    KEY_MAGNITUDE,  /* DoRA's */
    KEY_DIFFERENCE, /* a whole matrix to add */
    KEY_BIAS_DIFFERENCE,
    KEY_SAVED, /* a whole tensor, trained or copied */
    KEY_SAVED_BIAS,
    KEY_TOKENS, /* the trained rows of an embedding */
    KEY_KIND_COUNT
} LoraKeyKind;

typedef struct {
    char *name;
    const StoredTensor *keys[KEY_KIND_COUNT]; /* A and B come together or not at all */
    bool embedding;                           /* B A is the transpose of the embedding's change */
    bool peft;                                /* its pair has PEFT's names */
    bool is_parameter;                        /* named for a parameter; see target_parameters.h */
} LoraModule;

typedef struct {
    const char *path;
    Header *header;
    json_t *key_rules;   /* data/lora_keys.json */
    GPtrArray *modules;  /* of LoraModule, in the file's order */
    GHashTable *by_name; /* to LoraModule, while the keys are sorted */
    bool has_peft_name;  /* its file is named as in PEFT's folder */
} LoraAdapter;

/* An entry of a data file, with its regular expression compiled. It borrows the key and value. */
typedef struct {
    GRegex *regex;
    const char *key;
    const json_t *value;
} KeyPattern;

/* An empty array of KeyPattern. */
GArray *key_patterns_new(void);
void key_patterns_add(GArray *patterns, const char *regex, const char *key, const json_t *value);
/* The first pattern that matches a name, or NULL. `start` is NULL, or gets the match's position. */
const KeyPattern *key_patterns_find(const GArray *patterns, const char *name, int *start);

/* The adapter's file, as a new string: `path` itself, or the adapter in that folder. */
char *adapter_locate(const char *path, GError **error);

/* Opens an adapter's file or folder. The file joins the model's inputs. */
LoraAdapter *adapter_open(Model *model, const char *path, GError **error);
void adapter_free(LoraAdapter *adapter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LoraAdapter, adapter_free)

/* Groups the keys into modules, and refuses the keys of methods that are not supported. */
bool adapter_sort_keys(LoraAdapter *adapter, GError **error);

/* Whether two ranges of bytes are equal. One that cannot be read counts as different. */
bool adapter_same_bytes(const Input *one, uint64_t offset, const Input *other,
                        uint64_t other_offset, uint64_t size);
/* Whether two of its keys hold the same values. */
bool adapter_same_keys(const LoraAdapter *adapter, const StoredTensor *one,
                       const StoredTensor *other);

/* The advice that ends a refusal. */
#define LORA_MERGE_ELSEWHERE "merge it with the tool that trained it, and convert the result"
