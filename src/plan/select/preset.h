/* What --type names: a base type and, for llama-quantize's presets, rules that give some tensors
 * another. They are data, in data/presets.json. */
#pragma once

#include "export/export.h"

typedef enum {
    PRESET_ROLE_NONE,
    PRESET_ROLE_OUTPUT,
    PRESET_ROLE_ATTN_K,
    PRESET_ROLE_ATTN_V,
    PRESET_ROLE_ATTN_OUTPUT,
    PRESET_ROLE_FFN_DOWN,
    PRESET_ROLE_EMBEDDING, /* unless it is the output too */
    PRESET_ROLE_ATTN_Q,
    PRESET_ROLE_FFN_GATE,
    PRESET_ROLE_FFN_UP,
    PRESET_ROLE_EIGHT_BITS, /* "eight_bits_in" of data/roles.json lists it */
    PRESET_ROLE_COUNT
} PresetRole;

/* What a rule can ask. The tensor is number i, from 0, of the n that have its role. */
typedef enum {
    WHEN_FIRST_TWO = 1 << 0,
    WHEN_FIRST_FOUR = 1 << 1,
    WHEN_FIRST_SIXTEENTH = 1 << 2,
    WHEN_FIRST_EIGHTH = 1 << 3,
    WHEN_FAVOURED = 1 << 4, /* the first and last eighths, and every third between them */
    WHEN_GROUPED = 1 << 5,  /* four or more query heads share a key head */
    WHEN_70B = 1 << 6,
    WHEN_EIGHT_EXPERTS = 1 << 7,
    WHEN_FALCON = 1 << 8,
    WHEN_IMATRIX = 1 << 9,
    WHEN_MISFIT = 1 << 10, /* the rows are not whole blocks of the base type */
    WHEN_LAST_EIGHTH = 1 << 11,
    WHEN_FIRST_EIGHTH_SEEN = 1 << 12, /* where a block has several, each counts as a block */
    WHEN_FOUR_EXPERTS = 1 << 13       /* or more */
} PresetCondition;

/* What every layout asks of a tensor, packed so that a pass over a large model is quick. */
typedef struct {
    PresetRole role;
    uint16_t conditions; /* of PresetCondition */
    bool decodable;
    bool stacked; /* it holds several experts */
    bool unmixed; /* this and next_fused are as in ExportTensor */
    int32_t next_fused;
    size_t columns;
    uint64_t weights;
} PresetFacts;

typedef struct {
    const char *name;
    const char *const *aliases; /* ended by NULL */
    const char *suits;
    const Type *base;
    const Type *dense;    /* NULL, or in place of rules, the type of all but stacks of experts */
    bool ours_alone;      /* llama-quantize lacks it */
    const Format *format; /* unless the plan or the model calls for another */
    double mix_ratio;     /* when the plan states none */
    bool copies;          /* it leaves each tensor its type, and its base means nothing */
    bool base_needs_importance; /* though that type needs none under other presets */
    uint32_t file_type;         /* GGUF's general.file_type */
    double nominal_bits;        /* entrenar's numbers; 0 where it has none */
    int quality;
    GArray *rules;
} Preset;

#define PRESET_COPY "copy"

/* In order of size within each format, without the one that copies. */
const Preset *presets(size_t *count);
const char *const *preset_names(void);
/* By name or alias, in any case, with or without '-' and '_'; NULL if there is none. Exact
 * spelling only tells apart such pairs as MXFP4 and mxfp4. */
const Preset *preset_named(const char *name);
/* The one that stands for a type; NULL if none has it as its base. The names can differ: IQ2_S is
 * the base of IQ2_M. */
const Preset *preset_of_type(const Type *type);

/* A new array, with an entry for each of the export's tensors. */
PresetFacts *preset_facts(const Export *export);

const Type *preset_type(const Preset *preset, const PresetFacts *facts, bool has_imatrix);

/* Whether a tensor's type may depend on how many of its role came before it. */
bool preset_counts_role(const Preset *preset, PresetRole role);

/* Whether llama-quantize refuses to give a tensor that type without its importance. */
bool preset_needs_importance(const Preset *preset, const PresetFacts *facts, const Type *type);

/* The first substitute to try for a type that does not fit, or NULL. */
const Type *preset_fallback(const Type *type);
