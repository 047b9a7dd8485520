/* Reads llama-quantize's words, without a look at the model. */
#include "base/embedded.h"
#include "base/json.h"
#include "base/path.h"
#include "base/workers.h"
#include "hub/hub_id.h"
#include "plan/config/llama_command.h"

#include <string.h>

#define USAGE "usage: llama-quantize [OPTIONS] IN.gguf [OUT.gguf] PRESET [THREADS]"
enum { MAX_TYPE_FILE_BYTES = 16 << 20 };

static const Type *read_type(const char *name, GError **error)
{
    const Type *type = type_named(name);
    type = type ? format_own_type(format_named("gguf"), type) : NULL;
    if (type && type->gguf_id >= 0)
        return type;
    const Preset *mix = preset_named(name);
    status_usage(error, "'%s' is not one of GGUF's tensor types, such as %s", name,
                 mix && mix->base->gguf_id >= 0 ? mix->base->name : "Q8_0");
    return NULL;
}

static bool read_embedding_type(LlamaCommand *command, const char *value,
                                GPtrArray *warnings G_GNUC_UNUSED, GError **error)
{
    command->embedding_type = read_type(value, error);
    return command->embedding_type != NULL;
}

static bool read_output_type(LlamaCommand *command, const char *value,
                             GPtrArray *warnings G_GNUC_UNUSED, GError **error)
{
    command->output_type = read_type(value, error);
    return command->output_type != NULL;
}

static void override_free(void *pointer)
{
    LlamaOverride *override = pointer;
    g_free(override->text);
    g_regex_unref(override->regex);
    g_free(override);
}

static bool read_override(LlamaCommand *command, const char *value, GPtrArray *warnings,
                          GError **error)
{
    size_t length = strcspn(value, "=");
    if (length == 0 || !value[length])
        return status_usage(error, "'%s' is not REGEX=TYPE, as in attn_q=q8_0", value);
    const Type *type = read_type(value + length + 1, error);
    if (!type)
        return false;
    g_autofree char *pattern = g_ascii_strdown(value, (gssize)length);
    g_autoptr(GError) problem = NULL;
    GRegex *regex = g_regex_new(pattern, G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0, &problem);
    if (!regex)
        return status_usage(error, "%s", problem->message);
    if (g_regex_match_simple("^[^=]*\\\\[A-Z]", value, G_REGEX_RAW, 0))
        warnings_add(warnings, "pattern-lowered",
                     "--tensor-type '%s' is read as '%s': llama-quantize lowers the case", value,
                     pattern);
    g_ptr_array_add(command->overrides, g_memdup2(&(LlamaOverride){g_strdup(value), regex, type},
                                                  sizeof(LlamaOverride)));
    return true;
}

/* Scripts often give a pipe here, so it is no Input. */
static GString *read_words(const char *path, GError **error)
{
    FILE *file = fopen(path, "re");
    g_autoptr(GString) text = g_string_new(NULL);
    char buffer[BUFSIZ];
    while (file && !feof(file) && !ferror(file) && text->len <= MAX_TYPE_FILE_BYTES)
        g_string_append_len(text, buffer, (gssize)fread(buffer, 1, sizeof buffer, file));
    bool read = (file && !ferror(file)) || status_errno(error, "%s: cannot read", path);
    if (file)
        fclose(file);
    if (read && (text->len > MAX_TYPE_FILE_BYTES || strlen(text->str) < text->len))
        read = status_fail(error, "%s: is not text of at most %s; name a file of REGEX=TYPE words",
                           path, text_bytes(MAX_TYPE_FILE_BYTES).text);
    return read ? g_steal_pointer(&text) : NULL;
}

static bool read_override_file(LlamaCommand *command, const char *path, GPtrArray *warnings,
                               GError **error)
{
    g_autoptr(GString) text = read_words(path, error);
    g_auto(GStrv) words = text ? g_strsplit_set(text->str, " \t\n\v\f\r", -1) : NULL;
    guint earlier = command->overrides->len;
    g_ptr_array_add(command->type_files, g_strdup(path));
    for (char **word = words; word && *word; word++) {
        if (**word && !read_override(command, *word, warnings, error)) {
            g_prefix_error(error, "%s: ", path);
            return false;
        }
    }
    if (words && command->overrides->len == earlier)
        warnings_add(warnings, "no-effect",
                     "%s: holds no REGEX=TYPE, so --tensor-type-file has no effect", path);
    return words != NULL;
}

/* Each such flag adds to the list. */
static bool read_blocks(LlamaCommand *command, const char *value, GPtrArray *warnings,
                        GError **error)
{
    const char *earlier = plan_text(command->plan, OPTION_PRUNE_LAYERS);
    g_autofree char *list = g_strjoin(",", value, earlier, NULL);
    if (strchr(value, '-'))
        return status_usage(error, "'%s' is not a list of numbers, such as 3,4", value);
    return plan_set(command->plan, OPTION_PRUNE_LAYERS, list, ORIGIN_FLAG, warnings, error);
}

static bool read_metadata(LlamaCommand *command, const char *value, GPtrArray *warnings,
                          GError **error)
{
    g_autoptr(GString) text = g_string_new(value);
    size_t key_length = strcspn(value, "=");
    if (g_str_has_prefix(value + key_length, "=int:-")) {
        g_string_erase(text, (gssize)(key_length + strlen("=int:")), 1);
        warnings_add(warnings, "sign-dropped",
                     "--override-kv '%s' is stored without its sign, as by llama-quantize", value);
    }
    return plan_set(command->plan, OPTION_OVERRIDE_KV, text->str, ORIGIN_FLAG, warnings, error);
}

/* Tensors are read in slices that are far smaller than any sensible limit. */
static bool read_buffer_size(LlamaCommand *command G_GNUC_UNUSED, const char *value,
                             GPtrArray *warnings G_GNUC_UNUSED, GError **error)
{
    return g_ascii_strtoll(value, NULL, 10) > 0 ||
           status_usage(error, "'%s' is not a number of MiB, such as 1024", value);
}

#define SWITCH(function, field)                                                                    \
    static bool function(LlamaCommand *command, const char *value G_GNUC_UNUSED,                   \
                         GPtrArray *warnings G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)          \
    {                                                                                              \
        return command->field = true;                                                              \
    }
SWITCH(allow_requantizing, requantizes)
SWITCH(leave_output, leaves_output)
SWITCH(keep_split, keeps_split)
SWITCH(run_dry, is_dry_run)

const LlamaFlag llama_flags[] = {
    {"imatrix", "FILE", "An importance matrix", OPTION_IMATRIX, NULL},
    {"include-weights", "TEXT", "Use only its entries with this text", OPTION_IMATRIX_ONLY, NULL},
    {"exclude-weights", "TEXT", "Leave out its entries with this text", OPTION_IMATRIX_SKIP, NULL},
    {"token-embedding-type", "TYPE", "The embedding's type", OPTION_COUNT, read_embedding_type},
    {"output-tensor-type", "TYPE", "The output layer's type", OPTION_COUNT, read_output_type},
    {"tensor-type", "REGEX=TYPE", "Matching tensors' type; the first match wins", OPTION_COUNT,
     read_override},
    {"tensor-type-file", "FILE", "More of those, separated by white space", OPTION_COUNT,
     read_override_file},
    {"pure", NULL, "Use the preset's base type throughout", OPTION_PURE, NULL},
    {"leave-output-tensor", NULL, "Keep output.weight as it is", OPTION_COUNT, leave_output},
    {"allow-requantize", NULL, "Accept tensors that are quantized already", OPTION_COUNT,
     allow_requantizing},
    {"prune-layers", "LIST", "Remove these blocks, as in 3,4", OPTION_PRUNE_LAYERS, read_blocks},
    {"override-kv", "KEY=TYPE:VALUE", "Set metadata: int, float, bool or str", OPTION_OVERRIDE_KV,
     read_metadata},
    {"keep-split", NULL, "Write as many shards as the input has", OPTION_COUNT, keep_split},
    {"dry-run", NULL, "Show types and sizes, and write nothing", OPTION_COUNT, run_dry},
    {"max-buffer-size", "MIB", "Accepted; no tensor is held in memory whole", OPTION_COUNT,
     read_buffer_size},
    {"parents", NULL, "Create the folders that lead to the output", OPTION_PARENTS, NULL},
    {0},
};

static bool refuse_flag(const char *word, GError **error)
{
    const char *names[G_N_ELEMENTS(llama_flags)];
    for (size_t i = 0; i < G_N_ELEMENTS(llama_flags); i++)
        names[i] = llama_flags[i].name;
    const char *nearest = text_nearest(word + 2, names);
    return nearest
               ? status_usage(error, "unknown flag %s; did you mean --%s?", word, nearest)
               : status_usage(error, "unknown flag %s; see quantplan llama-quantize --help", word);
}

/* Leaves the cursor on the last word that it took. */
static bool read_flag(LlamaCommand *command, char *const **cursor, GPtrArray *warnings,
                      GError **error)
{
    const char *word = **cursor;
    const LlamaFlag *flag = llama_flags;
    while (flag->name && !g_str_equal(flag->name, word + 2))
        flag++;
    if (!flag->name)
        return refuse_flag(word, error);
    const char *value = flag->argument ? *++*cursor : "true";
    if (!value)
        return status_usage(error, "%s needs a value: %s %s", word, word, flag->argument);
    if (flag->read ? flag->read(command, value, warnings, error)
                   : plan_set(command->plan, flag->option, value, ORIGIN_FLAG, warnings, error))
        return true;
    g_prefix_error(error, "%s: ", word);
    return false;
}

static bool means(const char *word, const char *name, json_int_t file_type)
{
    guint64 number;
    return g_ascii_string_to_unsigned(word, 10, 0, G_MAXINT, &number, NULL)
               ? (json_int_t)number == file_type
               : g_ascii_strcasecmp(word, name) == 0;
}

static bool take_preset(LlamaCommand *command, const char *name, double nominal_bits)
{
    const Preset *preset = preset_named(name);
    bool writes_gguf = preset && (preset->copies || (preset->format->loaded_by & ENGINE_LLAMA_CPP &&
                                                     type_can_encode(preset->base)));
    command->name = text_short("%s", name);
    command->preset = writes_gguf ? preset : NULL;
    command->nominal_bits = nominal_bits;
    return true;
}

/* False for a word that names none, which is then the output. */
static bool read_preset(LlamaCommand *command, const char *word)
{
    g_autoptr(json_t) table = embedded_json("llama_quantize.json");
    size_t index, count;
    const json_t *row;
    json_array_foreach (json_object_get(table, "presets"), index, row)
        if (means(word, member_text(row, "name"),
                  json_integer_value(json_object_get(row, "file_type"))))
            return take_preset(command, member_text(row, "name"),
                               json_number_value(json_object_get(row, "bits")));
    const Preset *all = presets(&count);
    for (const Preset *preset = all; preset < all + count; preset++)
        if (preset->format->loaded_by & ENGINE_LLAMA_CPP && !preset->ours_alone &&
            means(word, preset->name, preset->file_type))
            return take_preset(command, preset->name, 0);
    return means(word, "COPY", -1) && take_preset(command, "COPY", 0);
}

static char *default_output(const LlamaCommand *command, const char *input)
{
    const char *slash = hub_is_id(input) ? NULL : strrchr(input, '/');
    return g_strdup_printf("%.*sggml-model-%s.gguf", slash ? (int)(slash + 1 - input) : 0, input,
                           command->name.text);
}

static bool read_threads(LlamaCommand *command, char *const *words, GPtrArray *warnings,
                         GError **error)
{
    gint64 threads = 0;
    if (words[0] && !g_ascii_string_to_signed(words[0], 10, G_MININT, G_MAXINT, &threads, NULL))
        return status_usage(error, "'%s' is not a number of threads%s; " USAGE, words[0],
                            *words[0] == '-' ? ", and options come first" : "");
    command->threads = (unsigned)CLAMP(threads, 0, WORKERS_LIMIT);
    if (words[0] && words[1])
        warnings_add(
            warnings, "no-effect",
            "'%s' and any words after it are ignored, as by llama-quantize; options come first",
            words[1]);
    return true;
}

static bool read_operands(LlamaCommand *command, char *const *words, GPtrArray *warnings,
                          GError **error)
{
    if (!words[0] || !words[1])
        return status_usage(error, "an argument is missing; " USAGE);
    bool names_output = !read_preset(command, words[1]);
    if (names_output && (!words[2] || !read_preset(command, words[2])))
        return status_usage(error, "'%s' is not a preset, such as Q4_K_M or COPY; " USAGE,
                            words[2] ? words[2] : words[1]);
    g_autofree char *output = names_output ? g_strdup(words[1]) : default_output(command, words[0]);
    g_autofree char *destination = path_skip_detours(output);
    for (guint i = 0; i < command->type_files->len; i++)
        if (path_is_same(command->type_files->pdata[i], destination))
            return status_fail(
                error, "%s: is one of the inputs, which are never replaced; name another output",
                output);
    if (command->preset)
        plan_put(command->plan, OPTION_TYPE, command->preset->name, ORIGIN_FLAG);
    plan_put(command->plan, OPTION_FORMAT, "gguf", ORIGIN_FLAG);
    return plan_set(command->plan, OPTION_MODEL, words[0], ORIGIN_FLAG, warnings, error) &&
           plan_set(command->plan, OPTION_OUTPUT, output, ORIGIN_FLAG, warnings, error) &&
           read_threads(command, words + 2 + names_output, warnings, error);
}

LlamaCommand *llama_command_read(char *const *words, GPtrArray *warnings, GError **error)
{
    g_autoptr(LlamaCommand) command = g_new(LlamaCommand, 1);
    *command = (LlamaCommand){.plan = plan_new(),
                              .overrides = g_ptr_array_new_with_free_func(override_free),
                              .type_files = g_ptr_array_new_with_free_func(g_free)};
    for (; *words && g_str_has_prefix(*words, "--"); words++)
        if (!read_flag(command, &words, warnings, error))
            return NULL;
    if (plan_text(command->plan, OPTION_IMATRIX_ONLY) &&
        plan_text(command->plan, OPTION_IMATRIX_SKIP)) {
        status_usage(error, "--include-weights and --exclude-weights do not go together; keep one");
        return NULL;
    }
    return read_operands(command, words, warnings, error) ? g_steal_pointer(&command) : NULL;
}

void llama_command_free(LlamaCommand *command)
{
    if (!command)
        return;
    plan_free(command->plan);
    g_ptr_array_unref(command->overrides);
    g_ptr_array_unref(command->type_files);
    g_free(command);
}
