/* The one table of a plan's options. It drives the flags, the manifest's keys, the planner's
 * settings and --help. */
#pragma once

#include "base/status.h"
#include "base/text.h"

typedef enum {
    OPTION_MODEL,
    OPTION_OUTPUT,
    OPTION_PARENTS,
    OPTION_SPLIT_SIZE,
    OPTION_SHARDS,
    OPTION_REUSE,
    OPTION_FORMAT,
    OPTION_TYPE,
    OPTION_ALSO_TYPE,
    OPTION_PURE,
    OPTION_QUANTIZE,
    OPTION_SIZE, /* from here to OPTION_FIT, the budgets, of which a plan has one at most */
    OPTION_BPW,
    OPTION_FIT,
    OPTION_RAM,
    OPTION_CONTEXT,
    OPTION_CACHE_TYPE,
    OPTION_MIX_RATIO,
    OPTION_MIX_TYPE,
    OPTION_MIX_PRIORITY,
    OPTION_MIX_ORDER,
    OPTION_SCHEME, /* from here to OPTION_DTYPE, the options that make up a SchemeRequest */
    OPTION_GRANULARITY,
    OPTION_GROUP_SIZE,
    OPTION_DOUBLE_QUANT,
    OPTION_RANGE,
    OPTION_PERCENTILE,
    OPTION_ACTIVATIONS,
    OPTION_AWQ_VERSION,
    OPTION_DTYPE,
    OPTION_METHOD,
    OPTION_EFFORT,
    OPTION_IMATRIX,
    OPTION_CALIBRATION, /* from here to OPTION_KEEP_TEMP, those of a CalibrationRequest */
    OPTION_SAMPLES,
    OPTION_BATCH_SIZE,
    OPTION_MEMORY,
    OPTION_PRECISION,
    OPTION_KEEP_TEMP,
    OPTION_PRE_TOKENIZER,
    OPTION_MMPROJ,
    OPTION_FAMILY,
    OPTION_STREAM,
    OPTION_PRUNE_LAYERS, /* from here to OPTION_IMATRIX_SKIP, those of gguf_overrides.h */
    OPTION_MULTI_TOKEN_HEAD,
    OPTION_OVERRIDE_KV,
    OPTION_IMATRIX_ONLY,
    OPTION_IMATRIX_SKIP,
    OPTION_LORA,
    OPTION_EXCLUDE,
    OPTION_SET,
    OPTION_COUNT
} OptionId;

typedef enum {
    OPTION_KIND_SWITCH, /* "true" or "false"; --NAME and --no-NAME on the command line */
    OPTION_KIND_WORD,
    OPTION_KIND_NUMBER,
    OPTION_KIND_PATH,
    OPTION_KIND_LIST, /* repeatable; flags replace a manifest's list */
    OPTION_KIND_RULES /* repeatable; flags add to a manifest's list */
} OptionKind;

typedef struct {
    const char *name; /* the flag; a manifest's key has '_' for '-' */
    OptionKind kind;
    const char *argument; /* its name in --help; NULL for a switch */
    const char *help;
    const char *allowed; /* in words, where there is no list of choices */
    const char *const *(*choices)(void);
    /* The standard spelling of a value, as a new string. NULL takes any text as it is. */
    char *(*normalize)(const char *text, GError **error);
    size_t max; /* for a whole number from 1 up, in place of `normalize` */
} Option;

extern const Option options[OPTION_COUNT];

/* GGUF counts them in 16 bits. */
enum { MAX_SHARDS = 65535 };

static inline bool option_repeats(OptionId option)
{
    return options[option].kind == OPTION_KIND_LIST || options[option].kind == OPTION_KIND_RULES;
}

/* Checks a value and returns its standard spelling as a new string. Errors are STATUS_USAGE. */
char *option_normalize(OptionId id, const char *text, GPtrArray *warnings, GError **error);

/* Sets the error "'TEXT' is not WHAT", with the choices and the nearest of them. Returns NULL. */
char *option_refuse_choice(const char *text, const char *what, const char *const *choices,
                           GError **error);

/* The manifest's spelling of the name. */
ShortText option_key(OptionId id);

/* Whether the value names a file or folder, which the built-in model does not. */
bool option_is_path(OptionId id, const char *text);

/* The allowed values, in words or as a list, as a new string. */
char *option_allowed(OptionId id);

/* The shortest text that reads back as exactly this ratio. */
ShortText option_ratio_text(double ratio);
