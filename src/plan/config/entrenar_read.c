/* entrenar's training manifests, its legacy files, and `quantize` blocks that stand alone. The
 * forms share no key that differs in meaning, so one reader takes them all. */
#include "plan/config/reader.h"

#include <string.h>

/* {{ name }}, and its older spelling, ${name}. */
#define TEMPLATE "(?|\\{\\{\\s*([^{}\\s]*)\\s*\\}\\}|\\$\\{([^{}]*)\\})"
#define ENVIRONMENT "env."

typedef struct {
    const YamlNode *node, *root;
    GError *problem;
} TemplateExpansion;

static bool append_time(GString *out, const char *format)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *text = g_date_time_format(now, format);
    g_string_append(out, text);
    return true;
}

static bool append_value(TemplateExpansion *expansion, const char *name, GString *out)
{
    static const char *const names[] = {"name", "version", "seed", "timestamp",
                                        "date", "env.VAR", NULL};
    GError **error = &expansion->problem;
    if (g_str_has_prefix(name, ENVIRONMENT)) {
        const char *variable = name + strlen(ENVIRONMENT), *value = g_getenv(variable);
        if (!value || !*value)
            return node_fail(expansion->node, error,
                             "the variable %s is not set; set it, or write its value here",
                             variable);
        g_string_append(out, value);
        return true;
    }
    YamlNode word = *expansion->node;
    word.text = (char *)name;
    size_t index = 0;
    if (!field_word(&word, "a template of entrenar's", names, &index, error))
        return false;
    /* ISO 8601's basic form, since some file systems refuse colons. */
    if (g_str_equal(names[index], "timestamp"))
        return append_time(out, "%Y%m%dT%H%M%SZ");
    if (g_str_equal(names[index], "date"))
        return append_time(out, "%F");

    const YamlNode *field = node_get(expansion->root, names[index]);
    if (!field)
        return node_fail(expansion->node, error, "{{ %s }} has no value; add the line '%s: ...'",
                         name, names[index]);
    if (!field_is_text(field, "a name or a number", error))
        return false;
    g_string_append(out, field->text);
    return true;
}

static gboolean replace(const GMatchInfo *match, GString *out, void *expansion)
{
    g_autofree char *name = g_match_info_fetch(match, 1);
    return !append_value(expansion, name, out);
}

/* The node's text with its templates filled in, as a new string. */
static char *expand_templates(const YamlNode *node, const YamlNode *root, GError **error)
{
    if (!field_is_text(node, "a path", error))
        return NULL;
    TemplateExpansion expansion = {node, root, NULL};
    g_autoptr(GRegex) regex = g_regex_new(TEMPLATE, 0, 0, NULL);
    g_autofree char *text =
        g_regex_replace_eval(regex, node->text, -1, 0, 0, replace, &expansion, NULL);
    if (!expansion.problem)
        return g_steal_pointer(&text);
    g_propagate_error(error, expansion.problem);
    return NULL;
}

#define DEFAULT_FOLDER "./checkpoints"
#define BLOCK_KEYS                                                                                 \
    "bits enabled scheme granularity group_size qat calibration exclude symmetric per_channel "    \
    "double_quant"

static const YamlSection root_section = {
    .prefix = "",
    .read = "quantize model output entrenar",
    .skipped = "name version description seed data optimizer scheduler training lora merge "
               "monitoring callbacks publish citl rag graph distillation inspect privacy audit "
               "session stress benchmark debug signing verification lockfile strict "
               "strict_validation require_peer_review",
    .open = true};
static const YamlSection model_section = {.prefix = "model.",
                                          .read = "source path dtype format",
                                          .ignored = "device architecture config",
                                          .skipped = "layers freeze mode",
                                          .open = true};
static const YamlSection output_section = {
    .prefix = "output.", .read = "dir model", .skipped = "metrics report registry", .open = true};
static const YamlSection saved_section = {.prefix = "output.model.",
                                          .read = "format",
                                          .skipped = "save_optimizer save_scheduler",
                                          .open = true};
static const YamlSection block_section = {.prefix = "quantize.", .read = BLOCK_KEYS};
static const YamlSection qat_section = {.prefix = "quantize.qat.", .read = "enabled observer"};
static const YamlSection calibration_section = {.prefix = "quantize.calibration.",
                                                .read = "method percentile samples"};

enum { SAVED_SAFETENSORS, SAVED_GGUF, SAVED_APR, SAVED_PICKLE };
static const char *const file_formats[] = {"safetensors", "gguf", "apr", "pt", NULL};

/* The field under one of its two names. */
static bool find_either(const YamlNode *map, const char *key, const char *older,
                        const YamlNode **node, GError **error)
{
    const YamlNode *other = node_get(map, older);
    *node = node_get(map, key);
    if (*node && other)
        return node_fail(other, error, "%s and %s set the same thing; keep one", key, older);
    if (!*node)
        *node = other;
    return true;
}

/* The manifest's word, or the legacy form's switch between two of the words. */
static bool read_choice(ConfigReader *reader, const YamlNode *block, OptionId option,
                        const char *older, const char *when_false, GError **error)
{
    const YamlNode *node;
    if (!find_either(block, options[option].name, older, &node, error))
        return false;
    if (node_get(block, options[option].name))
        return reader_take(reader, option, node, error);
    bool flag = true;
    if (!field_boolean(node, &flag, error))
        return false;
    reader_put(reader, option, node ? node : block, flag ? older : when_false);
    return true;
}

static bool read_bits(ConfigReader *reader, const YamlNode *block, bool enabled, GError **error)
{
    const YamlNode *node = node_get(block, "bits");
    int bits = 0;
    if (field_integer(node, 2, 8, &bits, NULL) && (bits == 2 || bits == 4 || bits == 8)) {
        reader_put(reader, OPTION_TYPE, node, text_short("int%d", bits).text);
        return true;
    }
    if (enabled && !node)
        return node_fail(block, error, "the block states no width; add 'bits:' with 2, 4 or 8");
    if (enabled)
        return node_fail(node, error, "'%s' is not a number of bits; choose from 2, 4, 8",
                         text_short("%s", node->text).text);
    reader_ignore(reader, block, block_section.prefix, "bits");
    reader_put(reader, OPTION_TYPE, block, "int8");
    return true;
}

static bool read_group_size(ConfigReader *reader, const YamlNode *block, GError **error)
{
    const YamlNode *node = node_get(block, "group_size");
    int size = 0;
    if (g_str_equal(plan_text(reader->plan, OPTION_GRANULARITY), "per_group"))
        return reader_take(reader, OPTION_GROUP_SIZE, node, error);
    reader_ignore(reader, block, block_section.prefix, "group_size");
    return field_integer(node, 0, G_MAXINT, &size, error);
}

/* Under QAT the observer chooses the range, and otherwise the calibration's method. */
static bool read_range(ConfigReader *reader, const YamlNode *block, GError **error)
{
    const YamlNode *qat = node_get(block, "qat"), *calibration = node_get(block, "calibration");
    const YamlNode *observer = node_get(qat, "observer"), *method = node_get(calibration, "method");
    bool trains = node_count(qat) > 0;
    size_t index;
    if (!reader_section(reader, qat, &qat_section, error) ||
        !reader_section(reader, calibration, &calibration_section, error) ||
        !field_boolean(node_get(qat, "enabled"), &trains, error) ||
        !field_word(observer, "an observer", options[OPTION_RANGE].choices(), &index, error) ||
        !reader_take(reader, OPTION_RANGE, method, error) ||
        !reader_take(reader, OPTION_RANGE, trains ? observer : NULL, error) ||
        !reader_take(reader, OPTION_PERCENTILE, node_get(calibration, "percentile"), error) ||
        !reader_take(reader, OPTION_SAMPLES, node_get(calibration, "samples"), error))
        return false;

    if (trains)
        reader_put(reader, OPTION_METHOD, qat, "qat");
    else
        reader_ignore(reader, qat, qat_section.prefix, "observer");
    if (trains && observer)
        reader_ignore(reader, calibration, calibration_section.prefix, "method");
    if (g_strcmp0(plan_text(reader->plan, OPTION_RANGE), "percentile") != 0) {
        reader_ignore(reader, calibration, calibration_section.prefix, "percentile");
        plan_unset(reader->plan, OPTION_PERCENTILE);
    }
    return true;
}

static bool read_block(ConfigReader *reader, const YamlNode *block, GError **error)
{
    const YamlNode *exclusions = node_get(block, "exclude");
    bool enabled = true;
    if (!reader_section(reader, block, &block_section, error) ||
        !field_boolean(node_get(block, "enabled"), &enabled, error) ||
        !read_bits(reader, block, enabled, error) ||
        !read_choice(reader, block, OPTION_SCHEME, "symmetric", "asymmetric", error) ||
        !read_choice(reader, block, OPTION_GRANULARITY, "per_channel", "per_tensor", error) ||
        !read_group_size(reader, block, error) || !read_range(reader, block, error) ||
        !reader_take(reader, OPTION_DOUBLE_QUANT, node_get(block, "double_quant"), error))
        return false;
    for (size_t i = 0; i < field_item_count(exclusions); i++)
        if (!reader_take(reader, OPTION_EXCLUDE, field_item(exclusions, i), error))
            return false;
    if (!enabled)
        reader_put(reader, OPTION_QUANTIZE, node_get(block, "enabled"), "false");
    return true;
}

/* QLoRA's frozen base is the one quantization that a file asks for outside the block. */
static bool read_qlora(ConfigReader *reader, const YamlNode *lora, GError **error)
{
    static const char *const types[] = {"nf4", "fp4", NULL};
    static const char *const widths[] = {"4", "2", "8", NULL};
    const YamlNode *asked = node_get(lora, "quantize_base");
    size_t type = 0, width = 0;
    if (!field_word(node_get(lora, "quant_type"), "a QLoRA type", types, &type, error) ||
        !field_word(node_get(lora, "quantize_bits"), "a number of bits", widths, &width, error))
        return false;
    if (width > 0)
        reader_ignore(reader, lora, "lora.", "quant_type");
    reader_put(reader, OPTION_TYPE, asked,
               width > 0 ? text_short("int%s", widths[width]).text : types[type]);
    reader_put(reader, OPTION_DOUBLE_QUANT, asked, "false");
    return reader_take(reader, OPTION_DOUBLE_QUANT, node_get(lora, "double_quantize"), error);
}

static bool read_quantization(ConfigReader *reader, const YamlNode *root, GError **error)
{
    const YamlNode *block = node_get(root, "quantize"), *lora = node_get(root, "lora");
    bool qlora = false;
    if (!field_boolean(node_get(lora, "quantize_base"), &qlora, error))
        return false;
    if (qlora && !block)
        return read_qlora(reader, lora, error);
    if (qlora)
        reader_ignore(reader, lora, "lora.", "quantize_base");
    if (block)
        return read_block(reader, block, error);
    /* Either mistake would leave the model unquantized. */
    const YamlEntry *loose = node_find(root, "bits"), *misnamed = node_find(root, "quantization");
    if (loose)
        return node_fail(loose->key, error, "indent 'bits' and its neighbours under 'quantize:'");
    if (misnamed && node_find(misnamed->value, "bits"))
        return node_fail(misnamed->key, error,
                         "unknown key 'quantization'; did you mean quantize?");
    reader_warn(reader, root, "no-quantize-block", "this file has no quantize block");
    reader_put(reader, OPTION_TYPE, root, "int8");
    reader_put(reader, OPTION_QUANTIZE, root, "false");
    return true;
}

static bool read_model(ConfigReader *reader, const YamlNode *root, GError **error)
{
    const YamlNode *model = node_get(root, "model"), *source;
    size_t format;
    if (!reader_section(reader, model, &model_section, error) ||
        !find_either(model, "source", "path", &source, error) ||
        !field_word(node_get(model, "format"), "a format", file_formats, &format, error) ||
        !foreign_take_dtype(reader, node_get(model, "dtype"), error))
        return false;
    reader_ignore(reader, model, model_section.prefix, "format");
    if (!source)
        return true;
    g_autofree char *path = expand_templates(source, root, error);
    if (!path || !g_str_has_prefix(path, "pacha://"))
        return path && foreign_set_path(reader, OPTION_MODEL, source, path, error);
    reader_warn(reader, source, "registry-unread",
                "a pacha registry cannot be read, so --model has to name a copy of %s", path);
    return true;
}

static bool read_output(ConfigReader *reader, const YamlNode *root, GError **error)
{
    const YamlNode *output = node_get(root, "output"), *saved = node_get(output, "model");
    const YamlNode *stated = node_get(saved, "format"), *folder = node_get(output, "dir");
    const YamlNode *training = node_get(root, "training");
    size_t format = SAVED_SAFETENSORS;
    if (!reader_section(reader, output, &output_section, error) ||
        !reader_section(reader, saved, &saved_section, error) ||
        !field_word(stated, "a format", file_formats, &format, error))
        return false;
    if (format == SAVED_GGUF)
        reader_put(reader, OPTION_FORMAT, stated, "gguf");
    else if (format != SAVED_SAFETENSORS)
        reader_warn(reader, stated, "format-changed",
                    "%s files are not written; the weights go into safetensors",
                    file_formats[format]);

    if (folder)
        reader_ignore(reader, training, "training.", "output_dir");
    else
        folder = node_get(training, "output_dir");
    /* A block that stands alone says nothing of an output. */
    if (!folder && !node_find(root, "model") && !node_find(root, "entrenar"))
        return true;
    g_autofree char *path =
        folder ? expand_templates(folder, root, error) : g_strdup(DEFAULT_FOLDER);
    return path && foreign_set_output(reader, folder ? folder : root, path, error);
}

static bool check_version(const YamlNode *root, GError **error)
{
    const YamlNode *stated = node_get(root, "entrenar");
    int version;
    return field_integer(stated, 1, 1, &version, NULL) ||
           node_fail(stated, error, "only version 1.0 of entrenar's manifest can be read");
}

bool entrenar_read(ConfigReader *reader, const YamlNode *root, GError **error)
{
    if (!node_find(root, "quantize") && (node_find(root, "bits") || node_find(root, "enabled")))
        return read_block(reader, root, error);
    return check_version(root, error) && reader_section(reader, root, &root_section, error) &&
           read_model(reader, root, error) && read_quantization(reader, root, error) &&
           read_output(reader, root, error);
}
