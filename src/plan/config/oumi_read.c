/* oumi's quantization files: the released form, with `method`, and the newer one, with `scheme`. */
#include "hub/hub_id.h"
#include "plan/config/oumi_recipes.h"
#include "plan/config/reader.h"

#include <string.h>

#define DEFAULT_OUTPUT "quantized_model"

static const YamlSection root_section = {
    .prefix = "",
    .read = "model method scheme algorithm output_path output_format awq_group_size awq_zero_point "
            "awq_version group_size ignore_layers calibration_samples calibration_dataset "
            "batch_size cleanup_temp",
    .ignored = "verbose calibration_split max_seq_length dampening_frac save_compressed"};
static const YamlSection model_section = {
    .prefix = "model.",
    .read = "model_name model_revision adapter_model torch_dtype_str model_kwargs tokenizer_name",
    .ignored = "trust_remote_code device_map model_max_length tokenizer_kwargs processor_kwargs "
               "chat_template_kwargs chat_template tokenizer_pad_token load_pretrained_weights "
               "compile attn_implementation enable_liger_kernel shard_for_eval freeze_layers "
               "tool_call_parser"};
static const YamlSection kwargs_section = {
    .prefix = "model.model_kwargs.", .read = "torch_dtype dtype revision", .open = true};

typedef struct {
    ConfigReader *reader;
    const YamlNode *root;
    const YamlNode *named; /* the method or scheme, or else the root: where defaults come from */
    const OumiRecipe *recipe;
    OumiRecipe adapted; /* where `recipe` points, if the output changes it */
    bool has_scheme;
} OumiReader;

static const char *value_of(const OumiReader *oumi, OptionId option)
{
    return plan_text(oumi->reader->plan, option);
}

static void put_default(const OumiReader *oumi, OptionId option, const char *text)
{
    if (text)
        reader_put(oumi->reader, option, oumi->named, text);
}

/* The field if it `applies`; otherwise it is reported as having no effect. */
static const YamlNode *field_if(const OumiReader *oumi, bool applies, const char *key)
{
    if (!applies)
        reader_ignore(oumi->reader, oumi->root, "", key);
    return applies ? node_get(oumi->root, key) : NULL;
}

static TypeKind kind_of(const OumiReader *oumi)
{
    return preset_named(oumi->recipe->type)->base->kind;
}

static bool ends_in(const char *path, const char *suffixes)
{
    return g_regex_match_simple(text_short(".\\.(%s)$", suffixes).text, path,
                                G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

static bool asks_for_gguf(const YamlNode *root)
{
    const YamlNode *format = node_get(root, "output_format"), *path = node_get(root, "output_path");
    return format ? g_ascii_strcasecmp(format->text, "gguf") == 0
                  : path && ends_in(path->text, "gguf");
}

static bool read_recipe(OumiReader *oumi, GError **error)
{
    const YamlNode *method = node_get(oumi->root, "method"),
                   *scheme = node_get(oumi->root, "scheme");
    if (method && scheme)
        return node_fail(scheme, error, "scheme replaces method, which is on line %zu; keep one",
                         method->line);
    const YamlNode *named = scheme ? scheme : method;
    const OumiRecipe *recipes = scheme ? oumi_schemes : oumi_methods;
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (const OumiRecipe *recipe = recipes; recipe->name; recipe++)
        g_ptr_array_add(names, (void *)recipe->name);
    g_ptr_array_add(names, NULL);
    size_t index = 0;
    if (!field_word(named, scheme ? "one of oumi's schemes" : "one of oumi's methods",
                    (const char *const *)names->pdata, &index, error))
        return false;

    const OumiRecipe *recipe = &recipes[index];
    if (recipe->in_gguf && asks_for_gguf(oumi->root)) {
        oumi->adapted = (OumiRecipe){recipe->name, recipe->in_gguf, .method = recipe->method};
        recipe = &oumi->adapted;
    }
    oumi->recipe = recipe;
    oumi->named = named ? named : oumi->root;
    oumi->has_scheme = scheme != NULL;
    put_default(oumi, OPTION_TYPE, recipe->type);
    put_default(oumi, OPTION_METHOD, recipe->method);
    put_default(oumi, OPTION_SCHEME, recipe->scheme);
    put_default(oumi, OPTION_GRANULARITY, recipe->granularity);
    put_default(oumi, OPTION_FORMAT, recipe->format);
    put_default(oumi, OPTION_DOUBLE_QUANT, recipe->double_quant ? "true" : NULL);
    put_default(oumi, OPTION_DTYPE, g_str_equal(recipe->name, "bnb_4bit") ? "F16" : NULL);
    if (g_str_equal(recipe->name, "awq_f16"))
        reader_warn(oumi->reader, oumi->named, "awq-at-16-bits",
                    "AWQ has nothing to do at 16 bits, so this is a plain F16 copy");
    if (g_str_equal(recipe->name, "awq_q8_0") && recipe != &oumi->adapted)
        reader_warn(oumi->reader, oumi->named, "format-changed",
                    "the awq format holds only 4 bits, so 8-bit AWQ goes into compressed-tensors");
    return true;
}

static bool read_algorithm(const OumiReader *oumi, GError **error)
{
    static const char *const calibrated[] = {"auto", "rtn", "gptq", "awq", NULL};
    static const char *const bitsandbytes[] = {"auto", "bnb", NULL};
    static const char *const llama_cpp[] = {"auto", "llamacpp", NULL};
    const char *const *words = kind_of(oumi) == TYPE_KIND_SCALED ? bitsandbytes : llama_cpp;
    if (oumi->recipe->takes_algorithm)
        words = calibrated;
    const YamlNode *node = field_if(oumi, oumi->has_scheme, "algorithm");
    size_t index = 0;
    if (!field_word(node, text_short("an algorithm for %s", oumi->recipe->name).text, words, &index,
                    error))
        return false;
    if (words != calibrated)
        return true;
    if (index > 0)
        reader_put(oumi->reader, OPTION_METHOD, node, words[index]);
    /* Unstated, the format would follow the method. */
    if (g_strcmp0(value_of(oumi, OPTION_METHOD), "awq") == 0)
        put_default(oumi, OPTION_FORMAT, "compressed-tensors");
    return true;
}

static bool read_groups(const OumiReader *oumi, GError **error)
{
    ConfigReader *reader = oumi->reader;
    bool grouped = g_strcmp0(oumi->recipe->granularity, "per_group") == 0;
    bool auto_awq = grouped && !oumi->has_scheme, has_zero = true;
    bool packed = auto_awq && g_str_equal(oumi->recipe->type, "int4");
    const YamlNode *size = field_if(oumi, auto_awq, "awq_group_size");
    const YamlNode *newer_size = field_if(oumi, grouped && !auto_awq, "group_size");
    const YamlNode *zero_point = field_if(oumi, auto_awq, "awq_zero_point");
    size = size ? size : newer_size;

    put_default(oumi, OPTION_AWQ_VERSION, packed ? "gemm" : NULL);
    if (!reader_take(reader, OPTION_AWQ_VERSION, field_if(oumi, packed, "awq_version"), error) ||
        !field_boolean(zero_point, &has_zero, error))
        return false;
    if (zero_point)
        reader_put(reader, OPTION_SCHEME, zero_point, has_zero ? "asymmetric" : "symmetric");
    /* AutoAWQ's and GPTQ's way to ask for whole rows. */
    if (size && g_str_equal(size->text, "-1")) {
        reader_put(reader, OPTION_GRANULARITY, size, "per_channel");
        return true;
    }
    put_default(oumi, OPTION_GROUP_SIZE, grouped ? text_short("%d", OUMI_GROUP_SIZE).text : NULL);
    return reader_take(reader, OPTION_GROUP_SIZE, size, error);
}

static bool read_calibration(const OumiReader *oumi, GError **error)
{
    const char *method = value_of(oumi, OPTION_METHOD);
    bool calibrates = method && !g_str_equal(method, "rtn");
    const YamlNode *data = node_get(oumi->root, "calibration_dataset");
    /* A missing file is refused when it is read. */
    bool is_on_hub =
        data && !g_file_test(data->text, G_FILE_TEST_EXISTS) &&
        g_regex_match_simple("^(?!.*\\.(jsonl?|txt|[ct]sv|gz|parquet)$)\\w[\\w.-]*(/[\\w.-]+)?$",
                             data->text, G_REGEX_RAW, 0);
    if (calibrates && is_on_hub) {
        reader_warn(oumi->reader, data, "hub-dataset",
                    "'%s' is not a file, and quantplan reads no data set of the hub's, so it "
                    "calibrates on its default text; to use that data, save it as JSON Lines and "
                    "name the file",
                    data->text);
        data = NULL;
    } else {
        data = field_if(oumi, calibrates, "calibration_dataset");
    }
    put_default(oumi, OPTION_SAMPLES, calibrates ? text_short("%d", OUMI_SAMPLES).text : NULL);
    const YamlNode *cleanup = field_if(oumi, calibrates, "cleanup_temp");
    bool cleans = true;
    if (!field_boolean(cleanup, &cleans, error))
        return false;
    if (!cleans)
        reader_put(oumi->reader, OPTION_KEEP_TEMP, cleanup, "true");
    return reader_take(oumi->reader, OPTION_CALIBRATION, data, error) &&
           reader_take(oumi->reader, OPTION_BATCH_SIZE, field_if(oumi, calibrates, "batch_size"),
                       error) &&
           reader_take(oumi->reader, OPTION_SAMPLES,
                       field_if(oumi, calibrates, "calibration_samples"), error);
}

/* oumi matches a regular expression from the start of a module's name, and we search a tensor's. */
static char *pattern_for_tensors(const char *pattern)
{
    if (!g_str_has_prefix(pattern, "re:") || !pattern[strlen("re:")])
        return g_strdup(pattern);
    g_autoptr(GRegex) end = g_regex_new("(?<!\\\\)\\$(?=$|[|)])", 0, 0, NULL);
    g_autofree char *body =
        g_regex_replace_literal(end, pattern + strlen("re:"), -1, 0, "(\\.weight)?$", 0, NULL);
    bool floats = g_str_has_prefix(body, ".*") && !strchr(body, '|');
    return g_strdup_printf(floats ? "re:%s" : "re:^(?:%s)", body);
}

/* The default, lm_head, is what the formats that oumi spares it in leave float anyway. */
static bool read_ignored(const OumiReader *oumi, GError **error)
{
    const YamlNode *list = node_get(oumi->root, "ignore_layers");
    for (size_t i = 0; i < field_item_count(list); i++) {
        const YamlNode *item = field_item(list, i);
        g_autofree char *pattern = pattern_for_tensors(item->text);
        if (!field_is_text(item, "a layer's name, or re:REGEX", error) ||
            !reader_set(oumi->reader, OPTION_EXCLUDE, item, pattern, error))
            return false;
    }
    return true;
}

static bool read_model_name(ConfigReader *reader, const YamlNode *model, GError **error)
{
    const YamlNode *name = node_get(model, "model_name"), *kwargs = node_get(model, "model_kwargs");
    const YamlNode *revision = node_get(model, "model_revision");
    const YamlNode *tokenizer = node_get(model, "tokenizer_name");
    if (revision || !name || !hub_is_id(name->text))
        reader_ignore(reader, kwargs, kwargs_section.prefix, "revision");
    else
        revision = node_get(kwargs, "revision");
    if (!field_is_text(name, "a Hugging Face id or a path", error) ||
        !field_is_text(revision, "a branch, tag or commit", error))
        return false;

    bool has_revision = name && revision && hub_is_id(name->text);
    if (!has_revision)
        reader_ignore(reader, model, model_section.prefix, "model_revision");
    if (!name || (tokenizer && !g_str_equal(tokenizer->text, name->text)))
        reader_ignore(reader, model, model_section.prefix, "tokenizer_name");
    if (!name)
        return true;
    g_autofree char *text = g_strjoin("@", name->text, has_revision ? revision->text : NULL, NULL);
    return foreign_set_path(reader, OPTION_MODEL, name, text, error);
}

static bool read_model(ConfigReader *reader, const YamlNode *model, GError **error)
{
    const YamlNode *kwargs = node_get(model, "model_kwargs");
    const YamlNode *adapter = node_get(model, "adapter_model");
    return reader_section(reader, model, &model_section, error) &&
           reader_section(reader, kwargs, &kwargs_section, error) &&
           read_model_name(reader, model, error) &&
           foreign_take_dtype(reader, node_get(model, "torch_dtype_str"), error) &&
           foreign_take_dtype(reader, node_get(kwargs, "torch_dtype"), error) &&
           foreign_take_dtype(reader, node_get(kwargs, "dtype"), error) &&
           field_is_text(adapter, "a LoRA's folder or id", error) &&
           (!adapter || foreign_set_path(reader, OPTION_LORA, adapter, adapter->text, error));
}

static bool read_output(const OumiReader *oumi, GError **error)
{
    enum { SAFETENSORS, GGUF, PICKLE };
    static const char *const formats[] = {"safetensors", "gguf", "pytorch", NULL};
    const YamlNode *stated = node_get(oumi->root, "output_format");
    const YamlNode *named = node_get(oumi->root, "output_path");
    size_t format = SAFETENSORS;
    if (!field_word(stated, "an output format", formats, &format, error) ||
        !field_is_text(named, "a path", error))
        return false;

    TypeKind kind = kind_of(oumi);
    bool gguf = kind == TYPE_KIND_QUANTIZED || asks_for_gguf(oumi->root);
    const char *unnamed = gguf && !oumi->has_scheme ? DEFAULT_OUTPUT ".gguf" : DEFAULT_OUTPUT;
    g_autofree char *path = g_strdup(named ? named->text : unnamed);
    bool misnamed =
        ends_in(path, gguf ? "pytorch|pth?|bin|safetensors" : "pytorch|pth?|bin|safetensors|gguf");
    if (misnamed)
        *strrchr(path, '.') = '\0';

    if (kind == TYPE_KIND_QUANTIZED && stated && format != GGUF)
        reader_warn(oumi->reader, stated, "format-changed",
                    "only GGUF holds %s, so that is written instead of %s", oumi->recipe->type,
                    formats[format]);
    else if (format == PICKLE)
        reader_warn(oumi->reader, stated, "format-changed",
                    "pytorch files are not written; the weights go into safetensors%s%s",
                    misnamed ? ", in the folder " : "", misnamed ? path : "");
    else if (misnamed)
        reader_warn(oumi->reader, named, "output-renamed",
                    "the output is a folder, so it is named %s", path);

    if (gguf && kind != TYPE_KIND_QUANTIZED)
        reader_put(oumi->reader, OPTION_FORMAT, stated ? stated : named, "gguf");
    else if (!gguf && kind == TYPE_KIND_FLOAT)
        put_default(oumi, OPTION_FORMAT, "safetensors");
    return foreign_set_output(oumi->reader, named ? named : oumi->named, path, error);
}

/* These may have no effect here, but a wrong one is still a mistake. */
static bool check_ignored(const YamlNode *root, GError **error)
{
    bool flag;
    int number;
    return field_boolean(node_get(root, "verbose"), &flag, error) &&
           field_boolean(node_get(root, "cleanup_temp"), &flag, error) &&
           field_boolean(node_get(root, "save_compressed"), &flag, error) &&
           field_integer(node_get(root, "batch_size"), 0, G_MAXINT, &number, error) &&
           field_integer(node_get(root, "max_seq_length"), 0, G_MAXINT, &number, error);
}

bool oumi_read(ConfigReader *reader, const YamlNode *root, GError **error)
{
    OumiReader oumi = {.reader = reader, .root = root};
    return reader_section(reader, root, &root_section, error) && check_ignored(root, error) &&
           read_recipe(&oumi, error) && read_model(reader, node_get(root, "model"), error) &&
           read_algorithm(&oumi, error) && read_groups(&oumi, error) &&
           read_calibration(&oumi, error) && read_ignored(&oumi, error) &&
           read_output(&oumi, error);
}
