/* A plan as a llama-quantize command that gives every tensor the same type. */
#include "export/gguf/tensor_table.h"
#include "hub/hub_id.h"
#include "plan/config/translator.h"
#include "plan/layout/steps.h"

#include <string.h>

#define NEXT_LINE " \\\n  "

/* The tensors that one --tensor-type names: of one type, and alike but for their block. */
typedef struct {
    char *rest; /* of the name */
    const Type *type;
    GString *blocks; /* as "0|1|7"; empty for a tensor outside the blocks */
} TensorTypeFlag;

static void override_free(void *pointer)
{
    TensorTypeFlag *override = pointer;
    g_free(override->rest);
    g_string_free(override->blocks, TRUE);
    g_free(override);
}

static void append_word(GString *command, const char *before, const char *text)
{
    g_autofree char *word = text_shell_word(text);
    g_string_append_printf(command, "%s%s", before, word);
}

/* llama-quantize would take some names for flags, and others for a preset or its number. */
static void append_path(GString *command, const char *before, const char *path)
{
    bool is_clear = *path == '/' || *path == '.' || (g_ascii_isalpha(*path) && strpbrk(path, "./"));
    g_autofree char *clear = g_strconcat(is_clear ? "" : "./", path, NULL);
    append_word(command, before, clear);
}

/* The type under that preset with no overrides; NULL stands for COPY. */
static const Type *default_type(const Layout *layout, size_t tensor, const Preset *preset,
                                bool pure)
{
    const PresetFacts *facts = &layout->catalog->facts[tensor];
    if (!preset)
        return layout->catalog->tensors[tensor].view->type;
    return pure ? preset->base
                : choose_fitting_type(layout, tensor, preset_type(preset, facts, layout->imatrix));
}

static bool departs(const Layout *layout, size_t tensor, const Preset *preset, bool pure)
{
    return !layout->catalog->tensors[tensor].fixed_type &&
           layout->tensors[tensor].type != default_type(layout, tensor, preset, pure);
}

static bool any_departs(const Layout *layout, const Preset *preset, bool pure)
{
    for (size_t i = 0; i < layout->count; i++)
        if (departs(layout, i, preset, pure))
            return true;
    return false;
}

/* llama-quantize then goes by the source's number of blocks for the MLP's matrices. */
static bool prunes(const Layout *layout)
{
    return plan_text(layout->plan, OPTION_PRUNE_LAYERS) != NULL;
}

static void note_override(GPtrArray *overrides, GHashTable *known, const char *name,
                          const Type *type)
{
    const char *number = g_str_has_prefix(name, GGUF_BLOCK) ? name + strlen(GGUF_BLOCK) : "";
    size_t digits = strspn(number, G_CSET_DIGITS);
    const char *rest = digits ? number + digits : name;
    char *key = g_strdup_printf("%s %d %s", type->name, digits > 0, rest);
    TensorTypeFlag *override = g_hash_table_lookup(known, key);
    if (!override) {
        override = g_memdup2(&(TensorTypeFlag){g_strdup(rest), type, g_string_new(NULL)},
                             sizeof *override);
        g_ptr_array_add(overrides, override);
    }
    g_hash_table_replace(known, key, override);
    g_string_append_printf(override->blocks, "%s%.*s", override->blocks->len ? "|" : "",
                           (int)digits, number);
}

/* llama-quantize lowers a pattern's case and cuts it at '=', so those characters go by number. */
static void append_override(GString *command, const TensorTypeFlag *override)
{
    g_autoptr(GString) rule = g_string_new("^");
    const char *blocks = override->blocks->str;
    if (*blocks)
        g_string_append_printf(rule, strchr(blocks, '|') ? "blk\\.(%s)" : "blk\\.%s", blocks);
    for (const char *at = override->rest; *at; at++) {
        if (g_ascii_islower(*at) || g_ascii_isdigit(*at) || *at == '_')
            g_string_append_c(rule, *at);
        else if (*at == '.')
            g_string_append(rule, "\\.");
        else
            g_string_append_printf(rule, "\\x%02x", (unsigned char)*at);
    }
    g_autofree char *type = g_ascii_strdown(override->type->name, -1);
    g_string_append_printf(rule, "$=%s", type);
    append_word(command, NEXT_LINE "--tensor-type ", rule->str);
}

/* An override keeps llama-quantize from counting that tensor among those of its role, which would
 * shift the preset's choices for the rest; so a role is named whole or not at all. */
static void append_overrides(GString *command, const Layout *layout, const Preset *preset)
{
    const Catalog *catalog = layout->catalog;
    bool touched[PRESET_ROLE_COUNT] = {0};
    for (size_t i = 0; i < layout->count; i++) {
        PresetRole role = catalog->facts[i].role;
        bool miscounted = prunes(layout) && role != PRESET_ROLE_ATTN_V;
        touched[role] |=
            preset_counts_role(preset, role) && (miscounted || departs(layout, i, preset, false));
    }
    g_autoptr(GPtrArray) overrides = g_ptr_array_new_with_free_func(override_free);
    g_autoptr(GHashTable) known = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < layout->count; i++)
        if (departs(layout, i, preset, false) ||
            (touched[catalog->facts[i].role] && !catalog->tensors[i].fixed_type))
            note_override(overrides, known, catalog->tensors[i].name, layout->tensors[i].type);
    for (guint i = 0; i < overrides->len; i++)
        append_override(command, overrides->pdata[i]);
}

/* llama-quantize reads only GGUF files, so any other source is converted first. */
static char *append_conversion(GString *command, Translator *translator)
{
    const Layout *layout = translator->layout;
    const Plan *plan = layout->plan;
    const char *model = translator_carry(translator, OPTION_MODEL);
    const char *pre_tokenizer = translator_carry(translator, OPTION_PRE_TOKENIZER);
    if (!translator_carry(translator, OPTION_LORA) && !pre_tokenizer &&
        layout->catalog->model->metadata && g_file_test(model, G_FILE_TEST_IS_REGULAR))
        return g_strdup(model);

    char *source = layout_file_name(layout, ".source.gguf");
    append_word(command, *model == '-' ? "quantplan run --model=" : "quantplan run ", model);
    g_string_append(command, " --type " PRESET_COPY);
    if (pre_tokenizer)
        append_word(command, " --pre-tokenizer ", pre_tokenizer);
    for (size_t i = 0; i < plan_count(plan, OPTION_LORA); i++)
        append_word(command, NEXT_LINE "--lora=", plan_value(plan, OPTION_LORA, i)->text);
    append_word(command, NEXT_LINE "-o ", source);
    g_string_append(command, " &&\n");
    return source;
}

static void append_values(GString *command, Translator *translator, OptionId option,
                          const char *flag)
{
    const Plan *plan = translator->layout->plan;
    translator_carry(translator, option);
    for (size_t i = 0; i < plan_count(plan, option); i++)
        append_word(command, flag, plan_value(plan, option, i)->text);
}

static void append_inputs_flags(GString *command, Translator *translator)
{
    const Layout *layout = translator->layout;
    bool requantizes = false;
    for (size_t i = 0; i < layout->count; i++)
        requantizes |= layout->catalog->tensors[i].view->type->kind == TYPE_KIND_QUANTIZED;
    if (requantizes)
        g_string_append(command, " --allow-requantize");
    if (layout->imatrix) {
        const char *path = translator_carry(translator, OPTION_IMATRIX);
        append_path(command, " --imatrix ", path);
        /* llama-quantize takes only one of the two kinds. */
        if (plan_text(layout->plan, OPTION_IMATRIX_ONLY))
            append_values(command, translator, OPTION_IMATRIX_ONLY, " --include-weights ");
        else
            append_values(command, translator, OPTION_IMATRIX_SKIP, " --exclude-weights ");
        if (hub_is_id(path))
            translator_lose(translator, "the download of %s; name a copy of it instead", path);
    }
    size_t lacking = layout_first_lacking_importance(layout);
    if (lacking < layout->count) {
        const Type *type = layout->tensors[lacking].type;
        translator_lose(translator, "%s without an importance matrix, which it refuses",
                        type == layout->preset->base ? layout->preset->name : type->name);
    }
    append_values(command, translator, OPTION_PRUNE_LAYERS, " --prune-layers ");
    append_values(command, translator, OPTION_OVERRIDE_KV, NEXT_LINE "--override-kv ");
    translator_assume(translator, OPTION_METHOD, layout->imatrix ? "imatrix" : "rtn");
}

/* Appends the flags that decide types, and returns the name of the preset to go with them. */
static const char *append_types(GString *command, Translator *translator)
{
    static const OptionId covered[] = {
        OPTION_FORMAT,    OPTION_TYPE,      OPTION_PURE,     OPTION_QUANTIZE,
        OPTION_EXCLUDE,   OPTION_SET,       OPTION_MIX_TYPE, OPTION_MIX_PRIORITY,
        OPTION_MIX_ORDER, OPTION_MIX_RATIO, OPTION_SIZE,     OPTION_BPW,
        OPTION_FIT,       OPTION_RAM,       OPTION_CONTEXT,  OPTION_CACHE_TYPE};
    for (size_t i = 0; i < G_N_ELEMENTS(covered); i++)
        translator_carry(translator, covered[i]);
    const Layout *layout = translator->layout;
    bool copies = layout->preset->copies || plan_is_off(layout->plan);
    const Preset *preset = copies ? NULL : layout->preset;
    if (preset && preset->ours_alone)
        preset = preset_named("MXFP4_MOE");
    if (preset && preset->file_type != layout->preset->file_type)
        translator_lose(translator, "the file's label, which becomes %s", preset->name);
    bool miscounts = prunes(layout) && preset && type_is_quantized(preset->base);
    if (!miscounts && !any_departs(layout, preset, false))
        return preset ? preset->name : "COPY";
    if (plan_is_pure(layout->plan) && preset && !any_departs(layout, preset, true)) {
        g_string_append(command, " --pure");
        return preset->name;
    }
    /* llama-quantize ignores overrides under --pure and under a preset that is not quantized. */
    if (!preset || !type_is_quantized(preset->base)) {
        preset = preset_named("Q8_0");
        translator_lose(translator, "the file's label, which becomes Q8_0 so that overrides apply");
    }
    append_overrides(command, layout, preset);
    return preset->name;
}

static bool finds_scales(const Layout *layout)
{
    for (size_t i = 0; i < layout->count; i++)
        if (layout->tensors[i].form->storage.finds_scale)
            return true;
    return false;
}

char *llama_quantize_write(Translator *translator, GError **error)
{
    const Layout *layout = translator->layout;
    if (!(layout->target.format->loaded_by & ENGINE_LLAMA_CPP)) {
        status_fail(error,
                    "llama-quantize writes only GGUF, and this plan is for %s; choose the gguf "
                    "format and one of its types, such as Q4_K_M",
                    layout->target.format->name);
        return NULL;
    }
    GString *command = g_string_new(NULL);
    g_autofree char *output = layout_output(layout);
    g_autofree char *folder = g_path_get_dirname(output);
    translator_carry(translator, OPTION_OUTPUT);
    if (g_strcmp0(translator_carry(translator, OPTION_PARENTS), "true") == 0 &&
        !g_str_equal(folder, ".")) {
        append_word(command, "mkdir -p -- ", folder);
        g_string_append(command, " &&\n");
    }
    g_autofree char *source = append_conversion(command, translator);
    g_string_append(command, "llama-quantize");
    append_inputs_flags(command, translator);
    const char *preset = append_types(command, translator);
    if (finds_scales(layout))
        translator_lose(translator, "NVFP4's tensor scales, which llama-quantize does not write");
    append_path(command, NEXT_LINE, source);
    append_path(command, " ", output);
    g_string_append_printf(command, " %s\n", preset);
    return g_string_free(command, FALSE);
}
