/* A command line of llama-quantize's, and the plan that gives each tensor the same type. */
#pragma once

#include "plan/catalog.h"

typedef struct {
    char *text; /* as it was typed */
    GRegex *regex;
    const Type *type;
} LlamaOverride;

typedef struct {
    Plan *plan;           /* all that needs no look at the model; it has no rules */
    ShortText name;       /* of the preset, as that tool spells it */
    const Preset *preset; /* NULL for one that cannot be encoded, and then: */
    double nominal_bits;
    const Type *embedding_type, *output_type; /* or NULL */
    GPtrArray *overrides;                     /* of LlamaOverride; the first match wins */
    GPtrArray *type_files;                    /* the paths that --tensor-type-file named */
    bool leaves_output, requantizes, keeps_split, is_dry_run;
    unsigned threads; /* 0 if unstated */
} LlamaCommand;

typedef struct {
    const char *name;
    const char *argument; /* NULL for a flag that takes no value */
    const char *help;
    OptionId option; /* that it stands for, or OPTION_COUNT */
    /* NULL if it only sets that option. */
    bool (*read)(LlamaCommand *command, const char *value, GPtrArray *warnings, GError **error);
} LlamaFlag;

/* Ended by a row with no name. */
extern const LlamaFlag llama_flags[];

/* `words` follow the program's name, and end with NULL. */
LlamaCommand *llama_command_read(char *const *words, GPtrArray *warnings, GError **error);
void llama_command_free(LlamaCommand *command);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LlamaCommand, llama_command_free)

/* Opens the model. Warns of whatever that tool would ignore, and refuses a preset that cannot be
 * encoded, naming the budget to use instead. */
Plan *llama_command_plan(const LlamaCommand *command, GPtrArray *warnings, GError **error);
