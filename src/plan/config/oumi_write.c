/* A plan as one of oumi's files: in the released form wherever that carries as much. */
#include "hub/hub_id.h"
#include "plan/config/oumi_recipes.h"
#include "plan/config/translator.h"
#include "plan/config/yaml_emit.h"

#include <math.h>
#include <string.h>

typedef struct {
    const OumiRecipe *recipe;
    bool is_scheme;
} OumiPick;

static bool is_auto_awq(OumiPick pick)
{
    return !pick.is_scheme && g_strcmp0(pick.recipe->method, "awq") == 0;
}

static const Type *base_of(OumiPick pick)
{
    return preset_named(pick.recipe->type)->base;
}

static const char *format_of(OumiPick pick, const Layout *layout)
{
    if (pick.recipe->format)
        return pick.recipe->format;
    if (is_auto_awq(pick) && base_of(pick) == type_get(TYPE_INT4))
        return "awq";
    if (base_of(pick)->kind == TYPE_KIND_FLOAT &&
        !(layout->target.format->loaded_by & ENGINE_LLAMA_CPP))
        return "safetensors";
    return preset_named(pick.recipe->type)->format->name;
}

static bool differs(const Translator *translator, OptionId option, const char *theirs)
{
    g_autofree char *ours = translator_value(translator, option);
    return theirs && !g_str_equal(ours, theirs);
}

/* How much of the plan a recipe loses. Each kind of difference outweighs those after it. */
static double distance(const Translator *translator, OumiPick pick, bool spares)
{
    const Layout *layout = translator->layout;
    const OumiRecipe *recipe = pick.recipe;
    bool named_awq = g_str_has_prefix(recipe->name, "awq_");
    if (named_awq && !plan_says(layout->plan, OPTION_METHOD, "awq"))
        return INFINITY;
    double bits = type_bits(base_of(pick)), wanted = type_bits(layout->preset->base);
    return 1000 * (type_is_quantized(base_of(pick)) != type_is_quantized(layout->preset->base)) +
           100 * fabs(floor(bits) - floor(wanted)) + 40 * (base_of(pick) != layout->preset->base) +
           20 * (spares && !pick.is_scheme) +
           10 * differs(translator, OPTION_FORMAT, format_of(pick, layout)) +
           4 * (!is_auto_awq(pick) && differs(translator, OPTION_SCHEME, recipe->scheme)) +
           2 * differs(translator, OPTION_GRANULARITY, recipe->granularity) +
           /* The released form has only awq_ and bnb_ methods; the others are older. */
           (pick.is_scheme ? 0.5 : !named_awq && !g_str_has_prefix(recipe->name, "bnb_"));
}

static OumiPick nearest_recipe(const Translator *translator, bool spares)
{
    OumiPick best = {oumi_schemes, true};
    for (int is_scheme = 0; is_scheme < 2; is_scheme++)
        for (OumiPick pick = {is_scheme ? oumi_schemes : oumi_methods, is_scheme};
             pick.recipe->name; pick.recipe++)
            if (distance(translator, pick, spares) < distance(translator, best, spares))
                best = pick;
    return best;
}

/* oumi takes a module's whole name, or a regular expression. One name reads better as itself. */
static char *glob_as_regex(const char *glob, size_t matches)
{
    if (matches < 2)
        return NULL;
    g_autofree char *escaped = g_regex_escape_string(glob, -1);
    g_autoptr(GString) body = g_string_new(escaped);
    if (g_str_has_suffix(glob, ".weight"))
        g_string_truncate(body, body->len - strlen("\\.weight"));
    g_string_replace(body, "\\*", ".*", 0);
    return g_strdup_printf("re:(.*\\.)?%s(\\..*)?$", body->str);
}

static void set_text(json_t *map, const char *key, const char *text)
{
    json_object_set_new(map, key, json_string(text));
}

static void set_count(json_t *map, const char *key, const char *text)
{
    json_object_set_new(map, key, json_integer(g_ascii_strtoll(text, NULL, 10)));
}

static bool add_adapter(Translator *translator, json_t *model, GError **error)
{
    const Plan *plan = translator->layout->plan;
    if (plan_count(plan, OPTION_LORA) != 1)
        return true;
    double strength;
    g_autofree char *path = lora_path(translator_carry(translator, OPTION_LORA), &strength);
    if (strength != 1)
        translator_lose(translator, "the LoRA's strength of %g, which becomes 1", strength);
    return translator_set_path(model, "adapter_model", path, error);
}

static bool add_model(Translator *translator, json_t *root, OumiPick pick, GError **error)
{
    const Layout *layout = translator->layout;
    const char *path = translator_carry(translator, OPTION_MODEL);
    const char *dtype = translator_carry(translator, OPTION_DTYPE);
    g_autoptr(HubId) id = hub_is_id(path) ? hub_id_parse(path, NULL) : NULL;
    bool is_repository = id && !*id->path;
    json_t *model = json_object();
    json_object_set_new(root, "model", model);
    if (!translator_set_path(model, "model_name", is_repository ? id->repository : path, error))
        return false;
    if (is_repository && !g_str_equal(id->revision, "main"))
        set_text(model, "model_revision", id->revision);
    /* That method would otherwise make everything F16. */
    if (dtype || g_str_equal(pick.recipe->name, "bnb_4bit"))
        set_text(model, "torch_dtype_str",
                 format_torch_dtype(dtype ? type_named(dtype) : layout->catalog->float_type));
    return add_adapter(translator, model, error);
}

static void add_scheme(Translator *translator, json_t *root, OumiPick pick)
{
    const OumiRecipe *recipe = pick.recipe;
    g_autofree char *group = translator_value(translator, OPTION_GROUP_SIZE);
    const char *scheme = recipe->scheme, *granularity = recipe->granularity;
    if (g_strcmp0(granularity, "per_group") == 0) {
        bool whole_rows = !differs(translator, OPTION_GRANULARITY, "per_channel");
        granularity = whole_rows ? "per_channel" : granularity;
        if (whole_rows || g_ascii_isdigit(*group))
            set_count(root, pick.is_scheme ? "group_size" : "awq_group_size",
                      whole_rows ? "-1" : group);
        translator_carry(translator, OPTION_GROUP_SIZE);
    }
    if (is_auto_awq(pick)) {
        bool has_zero = !differs(translator, OPTION_SCHEME, "asymmetric");
        bool by_rows = g_strcmp0(translator_carry(translator, OPTION_AWQ_VERSION), "gemv") == 0;
        scheme = has_zero ? "asymmetric" : "symmetric";
        json_object_set_new(root, "awq_zero_point", json_boolean(has_zero));
        if (base_of(pick) == type_get(TYPE_INT4))
            set_text(root, "awq_version", by_rows ? "GEMV" : "GEMM");
    }
    if (scheme)
        translator_assume(translator, OPTION_SCHEME, scheme);
    if (granularity)
        translator_assume(translator, OPTION_GRANULARITY, granularity);
    translator_assume(translator, OPTION_DOUBLE_QUANT, recipe->double_quant ? "true" : "false");
}

static void add_method(Translator *translator, json_t *root, OumiPick pick)
{
    static const char *const algorithms[] = {"rtn", "gptq", "awq", NULL};
    g_autofree char *ours = translator_value(translator, OPTION_METHOD);
    const char *theirs = pick.recipe->method ? pick.recipe->method : "rtn";
    if (pick.recipe->takes_algorithm) {
        theirs = g_strv_contains(algorithms, ours) ? ours : "rtn";
        set_text(root, "algorithm", theirs);
    }
    translator_assume(translator, OPTION_METHOD, theirs);
    if (!g_str_equal(theirs, "rtn") && translator_carry(translator, OPTION_SAMPLES))
        set_count(root, "calibration_samples", translator_carry(translator, OPTION_SAMPLES));
    if (!is_auto_awq(pick))
        return;
    if (translator_carry(translator, OPTION_BATCH_SIZE))
        set_count(root, "batch_size", translator_carry(translator, OPTION_BATCH_SIZE));
    if (g_strcmp0(translator_carry(translator, OPTION_KEEP_TEMP), "true") == 0)
        json_object_set_new(root, "cleanup_temp", json_false());
}

/* A stated list replaces oumi's own, which spares the output layer. */
static void add_spared(Translator *translator, json_t *root, OumiPick pick, json_t *spared)
{
    const Layout *layout = translator->layout;
    if (json_array_size(spared) == 0)
        return;
    if (!pick.is_scheme) {
        translator_lose(translator, "the exclusions, which %s does not take", pick.recipe->name);
        return;
    }
    const Matches *output = catalog_match(layout->catalog, "lm_head");
    if (output->count > 0 && layout->choices[output->tensors[0]].reason == REASON_SPARED)
        json_array_insert_new(spared, 0, json_string("lm_head"));
    json_object_set(root, "ignore_layers", spared);
}

static bool add_output(Translator *translator, json_t *root, const char *format, GError **error)
{
    g_autofree char *path = layout_output(translator->layout);
    bool is_gguf = format_named(format)->loaded_by & ENGINE_LLAMA_CPP;
    translator_carry(translator, OPTION_OUTPUT);
    translator_carry(translator, OPTION_PARENTS);
    translator_assume(translator, OPTION_FORMAT, format);
    if (!is_gguf && translator->layout->one_file && strrchr(path, '.') > strrchr(path, '/'))
        *strrchr(path, '.') = '\0';
    if (!translator_set_path(root, "output_path", path, error))
        return false;
    set_text(root, "output_format", is_gguf ? "gguf" : "safetensors");
    return true;
}

char *oumi_write(Translator *translator, GError **error)
{
    json_auto_t *spared = translator_spared(translator, glob_as_regex);
    OumiPick pick = nearest_recipe(translator, json_array_size(spared) > 0);
    json_auto_t *root = json_object();
    if (!add_model(translator, root, pick, error))
        return NULL;
    set_text(root, pick.is_scheme ? "scheme" : "method", pick.recipe->name);
    translator_assume(translator, OPTION_TYPE, pick.recipe->type);
    add_method(translator, root, pick);
    add_scheme(translator, root, pick);
    add_spared(translator, root, pick, spared);
    if (!add_output(translator, root, format_of(pick, translator->layout), error))
        return NULL;

    g_autofree char *yaml = emit_yaml(root);
    bool is_released =
        !pick.is_scheme && (is_auto_awq(pick) || base_of(pick)->kind == TYPE_KIND_SCALED);
    return g_strconcat(
        is_released ? "" : "# Releases of oumi lack this form; its development versions have it.\n",
        yaml, NULL);
}
