/* The command line, parsed. A plan's flags come from the table of options; the rest are here. */
#pragma once

#include "plan/plan.h"

typedef enum {
    COMMAND_PLANNER,
    COMMAND_PLAN,
    COMMAND_RUN,
    COMMAND_COMPARE,
    COMMAND_CALIBRATE,
    COMMAND_INSPECT,
    COMMAND_TYPES,
    COMMAND_LLAMA_QUANTIZE,
    COMMAND_COUNT
} CommandId;

typedef enum {
    FLAG_OUTPUT,
    FLAG_EXPORT,
    FLAG_MEASURE,
    FLAG_FORCE,
    FLAG_PART,
    FLAG_TEXT,
    FLAG_BYTES,
    FLAG_THREADS,
    FLAG_ISA,
    FLAG_JSON,
    FLAG_QUIET,
    FLAG_VERBOSE,
    FLAG_HELP,
    FLAG_VERSION,
    FLAG_COUNT
} FlagId;

typedef struct {
    CommandId command;
    const char *operands[2];
    const char *flags[FLAG_COUNT]; /* NULL when absent; "" for one that takes no value */
    Plan *plan;                    /* what the plan flags state */
    GPtrArray *foreign; /* llama-quantize's words, ended by NULL; NULL for another command */
    unsigned part;      /* from 1, or 0 for all; its N is the plan's count of shards */
    unsigned threads;
    GPtrArray *warnings;
} Arguments;

typedef struct {
    const char *name; /* "" for the planner */
    const char *synopsis;
    const char *help;
    size_t min_operands, max_operands;
    bool takes_plan;
    bool (*run)(const Arguments *arguments, GError **error);
    uint64_t options; /* without `takes_plan`: a bit for each OptionId that it takes */
} Command;

/* COMMAND_PLANNER for a word that names no command. */
CommandId command_named(const char *word);

static inline bool command_takes(const Command *command, OptionId option)
{
    return command->takes_plan || command->options >> option & 1;
}

typedef struct {
    const char *name;
    int letter;           /* or 0 */
    unsigned commands;    /* a bit for each CommandId that takes it */
    const char *argument; /* NULL for a flag that takes no value */
    const char *help;
} Flag;

extern const Command commands[COMMAND_COUNT];
extern const Flag flags[FLAG_COUNT];

/* Clear the arguments whether or not it succeeds. */
bool arguments_parse(Arguments *arguments, int count, char **words, GError **error);
void arguments_clear(Arguments *arguments);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Arguments, arguments_clear)

/* The plan of the source, if there is one, with the plan flags laid over it. */
Plan *arguments_plan(const Arguments *arguments, GPtrArray *warnings, GError **error);
