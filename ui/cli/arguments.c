#include "cli/arguments.h"

#include "base/machine.h"
#include "base/workers.h"
#include "cli/commands.h"
#include "plan/config/manifest.h"
#include "plan/layout/layout.h"

#include <string.h>

#define OPTION(name) (UINT64_C(1) << OPTION_##name)
_Static_assert(OPTION_COUNT <= 64, "Command.options needs more bits");

const Command commands[COMMAND_COUNT] = {
    [COMMAND_PLANNER] = {"", "[SOURCE] [PLAN FLAGS]", "plan in the terminal", 0, 1, true,
                         command_planner, 0},
    [COMMAND_PLAN] = {"plan", "SOURCE [PLAN FLAGS]", "show types and sizes; save a manifest", 0, 1,
                      true, command_plan, 0},
    [COMMAND_RUN] = {"run", "SOURCE [PLAN FLAGS]", "convert", 0, 1, true, command_run, 0},
    [COMMAND_COMPARE] = {"compare", "MODEL OTHER", "measure the quality loss in OTHER", 2, 2, false,
                         command_compare,
                         OPTION(SAMPLES) | OPTION(BATCH_SIZE) | OPTION(MEMORY) | OPTION(PRECISION)},
    [COMMAND_CALIBRATE] = {"calibrate", "MODEL -o FILE", "make an importance matrix", 1, 1, false,
                           command_calibrate,
                           OPTION(OUTPUT) | OPTION(CALIBRATION) | OPTION(SAMPLES) |
                               OPTION(BATCH_SIZE) | OPTION(MEMORY) | OPTION(PRECISION) |
                               OPTION(KEEP_TEMP) | OPTION(PRE_TOKENIZER) | OPTION(LORA)},
    [COMMAND_INSPECT] = {"inspect", "MODEL", "list a model's tensors", 1, 1, false, command_inspect,
                         0},
    [COMMAND_TYPES] = {"types", "[--bytes N]", "list the types and what they suit", 0, 0, false,
                       command_types, 0},
    [COMMAND_LLAMA_QUANTIZE] = {"llama-quantize", "ARGS", "convert by that tool's command line", 0,
                                0, false, command_llama_quantize, 0},
};

#define ONLY(command) (1U << (command))
#define EVERY (ONLY(COMMAND_COUNT) - 1)

const Flag flags[FLAG_COUNT] = {
    [FLAG_OUTPUT] = {"output", 'o', ONLY(COMMAND_PLAN), "PLAN.yaml", "Save the plan as a manifest"},
    [FLAG_EXPORT] = {"export", 0, ONLY(COMMAND_PLAN), "FORM",
                     "Print or save it for entrenar, oumi or llama-quantize"},
    [FLAG_MEASURE] = {"measure", 0, ONLY(COMMAND_PLAN) | ONLY(COMMAND_RUN), NULL,
                      "Measure each tensor's error"},
    [FLAG_FORCE] = {"force", 'f', ONLY(COMMAND_PLAN) | ONLY(COMMAND_RUN) | ONLY(COMMAND_CALIBRATE),
                    NULL, "Replace an existing output"},
    [FLAG_PART] = {"part", 0, ONLY(COMMAND_RUN), "K/N", "Write only shard K of N"},
    [FLAG_TEXT] = {"text", 0, ONLY(COMMAND_COMPARE), "FILE",
                   "Measure KL divergence on it, or on built-in"},
    [FLAG_BYTES] = {"bytes", 0, ONLY(COMMAND_TYPES), "N",
                    "Estimate sizes for an F32 model of N bytes"},
    [FLAG_THREADS] = {"threads", 'j', EVERY, "N", "Use N threads instead of every core"},
    [FLAG_ISA] = {"isa", 0, EVERY, "NAME", "Use baseline, avx2, avx512 or neon kernels"},
    [FLAG_JSON] = {"json", 0, EVERY, NULL, "Print the result as JSON"},
    [FLAG_QUIET] = {"quiet", 'q', EVERY, NULL, "Show no progress and no closing summary"},
    [FLAG_VERBOSE] = {"verbose", 'v', EVERY, NULL, "Show more detail"},
    [FLAG_HELP] = {"help", 'h', EVERY, NULL, "Show this help"},
    [FLAG_VERSION] = {"version", 0, EVERY, NULL, "Show the version"},
};

/* One flag as it was typed, with the word after it where that is its value. */
typedef struct {
    char *name;
    const char *value;
    FlagId flag;     /* or FLAG_COUNT */
    OptionId option; /* or OPTION_COUNT */
    bool negated;
} TypedFlag;

static void typed_clear(void *typed)
{
    g_free(((TypedFlag *)typed)->name);
}

/* What other tools call a flag, or people guess, where the nearest spelling would mislead. */
static const char *flag_meant_by(const char *name)
{
    static const struct {
        const char *name;
        OptionId option;
    } guesses[] = {
        {"budget", OPTION_SIZE},      {"max-size", OPTION_SIZE},  {"target-size", OPTION_SIZE},
        {"vram", OPTION_FIT},         {"c", OPTION_CONTEXT},      {"ctx", OPTION_CONTEXT},
        {"ctx-size", OPTION_CONTEXT}, {"outfile", OPTION_OUTPUT}, {"outtype", OPTION_TYPE}};
    for (size_t i = 0; i < G_N_ELEMENTS(guesses); i++)
        if (g_str_equal(name, guesses[i].name))
            return options[guesses[i].option].name;
    return NULL;
}

static bool refuse_flag(const char *word, const char *name, GError **error)
{
    const char *names[FLAG_COUNT + OPTION_COUNT + 1] = {0};
    for (FlagId flag = 0; flag < FLAG_COUNT; flag++)
        names[flag] = flags[flag].name;
    for (OptionId option = 0; option < OPTION_COUNT; option++)
        names[FLAG_COUNT + option] = options[option].name;
    const char *nearest = flag_meant_by(name);
    if (!nearest && strlen(name) > 2)
        nearest = text_nearest(name, names);
    return nearest ? status_usage(error, "unknown flag %s; did you mean --%s?", word, nearest)
                   : status_usage(error, "unknown flag %s; see quantplan --help", word);
}

/* As in oumi quantize -c FILE. To llama.cpp's users, -c is the context. */
static bool is_config_flag(const char *word, const char *next)
{
    return g_str_equal(word, "--config") ||
           (g_str_equal(word, "-c") && next &&
            (g_str_has_suffix(next, ".yaml") || g_str_has_suffix(next, ".yml")));
}

/* Flags are never abbreviated, so that a new one cannot change what a script means. */
static bool read_flag(char ***cursor, TypedFlag *typed, GError **error)
{
    const char *word = **cursor, *next = (*cursor)[1];
    if (is_config_flag(word, next))
        return status_usage(error, "unknown flag %s; name the file without it: quantplan run FILE",
                            word);
    if (word[1] == '-') {
        size_t length = strcspn(word + 2, "=");
        typed->name = g_strdelimit(g_strndup(word + 2, length), "_", '-');
        typed->value = word[2 + length] ? word + 3 + length : NULL;
    } else {
        FlagId flag = 0;
        while (flag < FLAG_COUNT && flags[flag].letter != word[1])
            flag++;
        if (flag == FLAG_COUNT || (word[2] && !flags[flag].argument))
            return refuse_flag(word, word + 1, error);
        typed->name = g_strdup(flags[flag].name);
        typed->value = word[2] ? word + 2 + (word[2] == '=') : NULL;
    }

    while (typed->flag < FLAG_COUNT && !g_str_equal(typed->name, flags[typed->flag].name))
        typed->flag++;
    for (; typed->option < OPTION_COUNT; typed->option++) {
        const Option *option = &options[typed->option];
        typed->negated = option->kind == OPTION_KIND_SWITCH &&
                         g_str_has_prefix(typed->name, "no-") &&
                         g_str_equal(typed->name + strlen("no-"), option->name);
        if (typed->negated || g_str_equal(typed->name, option->name))
            break;
    }
    if (typed->flag == FLAG_COUNT && typed->option == OPTION_COUNT)
        return refuse_flag(word, typed->name, error);

    const char *argument = typed->option < OPTION_COUNT ? options[typed->option].argument
                                                        : flags[typed->flag].argument;
    if (!argument)
        return !typed->value || status_usage(error, "--%s takes no value", typed->name);
    if (!typed->value && next && !g_str_has_prefix(next, "--"))
        typed->value = *++*cursor;
    return typed->value ||
           status_usage(error, "--%s needs a value: --%s %s", typed->name, typed->name, argument);
}

static bool apply_flag(Arguments *arguments, const TypedFlag *typed, GError **error)
{
    const Command *command = &commands[arguments->command];
    if (typed->flag < FLAG_COUNT && flags[typed->flag].commands & ONLY(arguments->command)) {
        arguments->flags[typed->flag] = typed->value ? typed->value : "";
        return true;
    }
    if (typed->option == OPTION_COUNT || !command_takes(command, typed->option))
        return status_usage(error, "--%s does not apply to %s; see quantplan --help", typed->name,
                            *command->name ? command->name : "the planner");
    const char *switched = typed->negated ? "false" : "true";
    const char *value = typed->value ? typed->value : switched;
    if (plan_set(arguments->plan, typed->option, value, ORIGIN_FLAG, arguments->warnings, error))
        return true;
    g_prefix_error(error, "--%s: ", typed->name);
    return false;
}

static bool is_unit_of_size(const char *word)
{
    uint64_t bytes;
    return g_ascii_isalpha(*word) && text_parse_bytes(text_short("1 %s", word).text, &bytes);
}

/* Names the likely mistake behind too many operands. */
static bool refuse_extra_operands(const Arguments *arguments, const GPtrArray *operands,
                                  GError **error)
{
    const Command *command = &commands[arguments->command];
    char **words = (char **)operands->pdata;
    for (guint i = 0; i < operands->len; i++)
        if (is_unit_of_size(words[i]))
            return status_usage(error, "unexpected argument '%s'; a size is one word, such as 4%s",
                                words[i], words[i]);
    const char *type = plan_text(arguments->plan, OPTION_TYPE);
    const char *extra = words[command->max_operands];
    if (type && preset_named(extra))
        return status_usage(
            error, "unexpected argument '%s'; several types are one word, as in --type %s,%s",
            extra, type, extra);
    if (arguments->command == COMMAND_PLANNER)
        return status_usage(
            error, "'%s' is not a command; use plan, run, compare, calibrate, inspect or types",
            words[0]);
    const char *advice = arguments->command == COMMAND_RUN ? ", with -o FILE and --type NAME" : "";
    return status_usage(error, "unexpected argument '%s'; usage: quantplan %s %s%s", extra,
                        command->name, command->synopsis, advice);
}

static bool apply_operands(Arguments *arguments, const GPtrArray *operands, GError **error)
{
    const Command *command = &commands[arguments->command];
    if (operands->len > command->max_operands)
        return refuse_extra_operands(arguments, operands, error);
    if (operands->len < command->min_operands)
        return status_usage(error, "an argument is missing; usage: quantplan %s %s", command->name,
                            command->synopsis);
    for (guint i = 0; i < operands->len; i++)
        arguments->operands[i] = operands->pdata[i];
    return true;
}

/* A later flag replaces an earlier one, which scripts rely on; but an output that is named after
 * its type suggests that each was wanted. */
static void warn_of_replaced_type(Arguments *arguments, const GArray *typed)
{
    const char *output = plan_text(arguments->plan, OPTION_OUTPUT), *earlier = NULL;
    for (guint i = 0; output && strstr(output, LAYOUT_TYPE_MARK) && i < typed->len; i++) {
        const TypedFlag *flag = &g_array_index(typed, TypedFlag, i);
        if (flag->option != OPTION_TYPE)
            continue;
        if (earlier)
            warnings_add(
                arguments->warnings, "type-replaced",
                "--type %s replaces the one before it; for an output of each, write --type %s,%s",
                flag->value, earlier, flag->value);
        earlier = flag->value;
    }
}

static bool read_threads(Arguments *arguments, GError **error)
{
    const char *text = arguments->flags[FLAG_THREADS];
    unsigned available = machine_threads();
    guint64 threads = MIN(available, WORKERS_LIMIT);
    if (text && !g_ascii_string_to_unsigned(text, 10, 1, WORKERS_LIMIT, &threads, NULL))
        return status_usage(error, "--threads: '%s' is not a whole number from 1 to %d", text,
                            WORKERS_LIMIT);
    arguments->threads = (unsigned)threads;
    return true;
}

static bool read_part(Arguments *arguments, GError **error)
{
    const char *text = arguments->flags[FLAG_PART];
    if (!text)
        return true;
    g_auto(GStrv) halves = g_strsplit(text, "/", 2);
    guint64 part, count;
    if (!halves[0] || !halves[1] ||
        !g_ascii_string_to_unsigned(halves[1], 10, 1, MAX_SHARDS, &count, NULL) ||
        !g_ascii_string_to_unsigned(halves[0], 10, 1, count, &part, NULL))
        return status_usage(error, "--part: '%s' is not K/N with K from 1 to N, such as 2/3", text);
    unsigned stated = plan_shards(arguments->plan);
    if (stated && stated != count)
        return status_usage(error, "--part %s and --shards %u disagree; drop the second", text,
                            stated);
    if (arguments->flags[FLAG_MEASURE])
        return status_usage(error,
                            "a part has too few tensors to measure the model; drop --measure, "
                            "and use quantplan plan --measure or compare");
    arguments->part = (unsigned)part;
    plan_put(arguments->plan, OPTION_SHARDS, text_short("%u", (unsigned)count).text, ORIGIN_FLAG);
    return true;
}

static bool is_for_every_command(const char *word)
{
    for (const Flag *flag = flags; flag < flags + FLAG_COUNT; flag++)
        if (flag->commands == EVERY &&
            (g_str_equal(word, text_short("--%s", flag->name).text) ||
             (flag->letter && g_str_equal(word, text_short("-%c", flag->letter).text))))
            return true;
    return false;
}

/* Where the words that follow llama-quantize start, be it the program's name or the command. */
static char **foreign_words(int count, char **words)
{
    const char *name = commands[COMMAND_LLAMA_QUANTIZE].name;
    g_autofree char *program = g_path_get_basename(count > 0 ? words[0] : "");
    if (g_str_equal(program, name))
        return words + 1;
    return count > 1 && g_str_equal(words[1], name) ? words + 2 : NULL;
}

CommandId command_named(const char *word)
{
    for (CommandId id = COMMAND_PLANNER + 1; id < COMMAND_COUNT; id++)
        if (g_str_equal(word, commands[id].name))
            return id;
    return COMMAND_PLANNER;
}

bool arguments_parse(Arguments *arguments, int count, char **words, GError **error)
{
    *arguments = (Arguments){.plan = plan_new(), .warnings = warnings_new()};
    g_autoptr(GPtrArray) operands = g_ptr_array_new();
    g_autoptr(GArray) typed = g_array_new(FALSE, TRUE, sizeof(TypedFlag));
    g_array_set_clear_func(typed, typed_clear);

    char **foreign = foreign_words(count, words);
    if (foreign) {
        arguments->command = COMMAND_LLAMA_QUANTIZE;
        arguments->foreign = g_ptr_array_new();
    }
    bool flags_ended = false;
    for (char **cursor = foreign ? foreign : words + 1; cursor < words + count; cursor++) {
        if (foreign && !is_for_every_command(*cursor)) {
            g_ptr_array_add(arguments->foreign, *cursor);
        } else if (flags_ended || (*cursor)[0] != '-' || !(*cursor)[1]) {
            g_ptr_array_add(operands, *cursor);
        } else if (g_str_equal(*cursor, "--")) {
            flags_ended = true;
        } else {
            g_array_set_size(typed, typed->len + 1);
            if (!read_flag(&cursor, &g_array_index(typed, TypedFlag, typed->len - 1), error))
                return false;
        }
    }
    if (foreign)
        g_ptr_array_add(arguments->foreign, NULL);

    if (operands->len > 0 && g_str_equal(operands->pdata[0], "help")) {
        arguments->flags[FLAG_HELP] = "";
        g_ptr_array_remove_index(operands, 0);
    }
    CommandId named = operands->len > 0 ? command_named(operands->pdata[0]) : COMMAND_PLANNER;
    if (named != COMMAND_PLANNER) {
        arguments->command = named;
        g_ptr_array_remove_index(operands, 0);
    }
    for (guint i = 0; i < typed->len; i++)
        if (!apply_flag(arguments, &g_array_index(typed, TypedFlag, i), error))
            return false;
    warn_of_replaced_type(arguments, typed);
    return arguments->flags[FLAG_HELP] || arguments->flags[FLAG_VERSION] ||
           (apply_operands(arguments, operands, error) && read_threads(arguments, error) &&
            read_part(arguments, error));
}

void arguments_clear(Arguments *arguments)
{
    g_clear_pointer(&arguments->plan, plan_free);
    g_clear_pointer(&arguments->foreign, g_ptr_array_unref);
    g_clear_pointer(&arguments->warnings, g_ptr_array_unref);
}

Plan *arguments_plan(const Arguments *arguments, GPtrArray *warnings, GError **error)
{
    const char *source = arguments->operands[0];
    if (source && plan_text(arguments->plan, OPTION_MODEL) && !manifest_is(source)) {
        status_usage(error, "both '%s' and --model name a model; keep one", source);
        return NULL;
    }
    Plan *plan = source ? manifest_or_model(source, ORIGIN_FLAG, warnings, error) : plan_new();
    if (plan)
        manifest_override(plan, source, arguments->plan);
    return plan;
}
