/* What the shells' scripts in completions/ offer, drawn from the tables of commands, flags and
 * options. Each line is a candidate, a tab and its description; a last line of FILES_TOO asks the
 * shell to add the names of files. */
#include "base/cpu.h"
#include "calib/calibration.h"
#include "calib/data/corpus.h"
#include "cli/commands.h"
#include "plan/config/llama_command.h"
#include "plan/config/translation.h"

#include <stdio.h>
#include <string.h>

#define FILES_TOO ":files"

/* The word under the cursor. Candidates repeat its first `kept` bytes, as in "--type=". */
typedef struct {
    const char *text;
    size_t kept;
} PartialWord;

/* A flag that takes a value. */
typedef struct {
    FlagId flag;     /* or FLAG_COUNT */
    OptionId option; /* or OPTION_COUNT */
} PendingFlag;

static const PendingFlag no_flag = {FLAG_COUNT, OPTION_COUNT};

static bool is_pending(PendingFlag awaiting)
{
    return awaiting.flag < FLAG_COUNT || awaiting.option < OPTION_COUNT;
}

static void offer(PartialWord partial, const char *candidate, const char *description)
{
    const char *typed = partial.text + partial.kept;
    if (g_ascii_strncasecmp(candidate, typed, strlen(typed)) == 0)
        printf("%.*s%s\t%s\n", (int)partial.kept, partial.text, candidate, description);
}

static void offer_each(PartialWord partial, const char *const *candidates)
{
    for (; *candidates; candidates++)
        offer(partial, *candidates, "");
}

static void offer_flags(PartialWord partial, CommandId command)
{
    for (const Flag *flag = flags; flag < flags + FLAG_COUNT; flag++)
        if (flag->commands & 1U << command)
            offer(partial, text_short("--%s", flag->name).text, flag->help);
    for (OptionId id = 0; id < OPTION_COUNT; id++) {
        if (!command_takes(&commands[command], id) ||
            (id == OPTION_OUTPUT && command == COMMAND_PLAN))
            continue;
        offer(partial, text_short("--%s", options[id].name).text, options[id].help);
        if (options[id].kind == OPTION_KIND_SWITCH)
            offer(partial, text_short("--no-%s", options[id].name).text,
                  text_short("The opposite of --%s", options[id].name).text);
    }
}

static bool names_a_file(const char *argument)
{
    return strstr(argument, "FILE") || strchr(argument, '.');
}

static void offer_flag_values(PartialWord partial, FlagId id)
{
    for (Isa isa = 0; id == FLAG_ISA && isa < ISA_COUNT; isa++)
        if (isa_available(isa))
            offer(partial, isa_name(isa), "");
    for (size_t i = 0; id == FLAG_EXPORT && i < DIALECT_COUNT; i++)
        offer(partial, dialects[i].name, "");
    if (id == FLAG_TEXT)
        offer(partial, CORPUS_BUILT_IN, "");
    if (names_a_file(flags[id].argument))
        puts(FILES_TOO);
}

static void offer_option_values(PartialWord partial, OptionId id)
{
    const Option *option = &options[id];
    const char *equals = strrchr(partial.text + partial.kept, '=');
    if (id == OPTION_SET && equals)
        offer_each((PartialWord){partial.text, (size_t)(equals + 1 - partial.text)},
                   options[OPTION_MIX_TYPE].choices());
    if (option->choices)
        offer_each(partial, option->choices());
    if (id == OPTION_MODEL)
        offer(partial, MODEL_DEMO, "the built-in model");
    if (id == OPTION_CALIBRATION)
        offer_each(partial, (const char *const[]){CORPUS_BUILT_IN, CALIBRATION_SELF, NULL});
    if (option_is_path(id, partial.text + partial.kept) || names_a_file(option->argument))
        puts(FILES_TOO);
}

static void offer_values(PartialWord partial, PendingFlag awaiting)
{
    if (awaiting.option < OPTION_COUNT)
        offer_option_values(partial, awaiting.option);
    else if (awaiting.flag < FLAG_COUNT)
        offer_flag_values(partial, awaiting.flag);
}

/* The flag named by a word's first `length` bytes, if that flag takes a value. */
static PendingFlag awaited_by(const char *word, size_t length)
{
    bool is_long = word[1] == '-';
    g_autofree char *name =
        g_strdelimit(g_strndup(word + 1 + is_long, length - 1 - is_long), "_", '-');
    for (FlagId id = 0; id < FLAG_COUNT; id++)
        if (flags[id].argument && (is_long ? g_str_equal(name, flags[id].name)
                                           : length == 2 && *name == flags[id].letter))
            return (PendingFlag){id, OPTION_COUNT};
    for (OptionId id = 0; is_long && id < OPTION_COUNT; id++)
        if (options[id].argument && g_str_equal(name, options[id].name))
            return (PendingFlag){FLAG_COUNT, id};
    return no_flag;
}

static void offer_operands(PartialWord partial, CommandId command)
{
    for (CommandId id = COMMAND_PLANNER + 1; command == COMMAND_PLANNER && id < COMMAND_COUNT; id++)
        offer(partial, commands[id].name, commands[id].help);
    offer_option_values(partial, OPTION_MODEL);
}

/* Presets are offered only in capitals, which keeps them from crowding out the files. */
static void offer_for_llama_quantize(PartialWord partial)
{
    if (partial.text[0] == '-') {
        for (const LlamaFlag *flag = llama_flags; flag->name; flag++)
            offer(partial, text_short("--%s", flag->name).text, flag->help);
        return;
    }
    size_t count;
    const Preset *all = presets(&count);
    for (const Preset *preset = all; preset < all + count; preset++)
        if (g_ascii_isupper(partial.text[0]) && preset->format->loaded_by & ENGINE_LLAMA_CPP)
            offer(partial, preset->name, preset->suits);
    puts(FILES_TOO);
}

void print_completions(int count, char **words)
{
    CommandId command = COMMAND_PLANNER;
    size_t operands = 0;
    PendingFlag awaiting = no_flag;
    for (int i = 0; i < count - 1; i++) {
        if (is_pending(awaiting))
            awaiting = no_flag;
        else if (words[i][0] == '-')
            awaiting = awaited_by(words[i], strlen(words[i]));
        else if (command == COMMAND_PLANNER && operands == 0 && command_named(words[i]) != command)
            command = command_named(words[i]);
        else
            operands++;
    }

    PartialWord partial = {count > 0 ? words[count - 1] : "", 0};
    size_t name_length = strcspn(partial.text, "=");
    if (command == COMMAND_LLAMA_QUANTIZE)
        offer_for_llama_quantize(partial);
    else if (is_pending(awaiting))
        offer_values(partial, awaiting);
    else if (partial.text[0] == '-' && partial.text[name_length])
        offer_values((PartialWord){partial.text, name_length + 1},
                     awaited_by(partial.text, name_length));
    else if (partial.text[0] == '-' || operands >= commands[command].max_operands)
        offer_flags(partial, command);
    else
        offer_operands(partial, command);
}
