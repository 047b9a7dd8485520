/* entrenar's training manifests, its legacy files, and `quantize` blocks that stand alone. The
 * forms share no key that differs in meaning, so one reader takes them all. */
#include "plan/config/forms.h"

#include <string.h>

#define DEFAULT_FOLDER "./checkpoints"
#define BLOCK_KEYS                                                                                 \
    "bits enabled scheme granularity group_size qat calibration exclude symmetric per_channel "    \
    "double_quant"

static const Section root_section = {
    .prefix = "",
    .read = "quantize model output entrenar",
    .skipped = "name version description seed data optimizer scheduler training lora merge "
               "monitoring callbacks publish citl rag graph distillation inspect privacy audit "
               "session stress benchmark debug signing verification lockfile strict "
               "strict_validation require_peer_review",
    .open = true};
static const Section model_section = {.prefix = "model.",
                                      .read = "source path dtype format",
                                      .idle = "device architecture config",
                                      .skipped = "layers freeze mode",
                                      .open = true};
static const Section output_section = {
    .prefix = "output.", .read = "dir model", .skipped = "metrics report registry", .open = true};
static const Section saved_section = {.prefix = "output.model.",
                                      .read = "format",
                                      .skipped = "save_optimizer save_scheduler",
                                      .open = true};
static const Section block_section = {.prefix = "quantize.", .read = BLOCK_KEYS};
static const Section qat_section = {.prefix = "quantize.qat.", .read = "enabled observer"};
static const Section calibration_section = {.prefix = "quantize.calibration.",
                                            .read = "method percentile samples"};

enum { SAVED_SAFETENSORS, SAVED_GGUF, SAVED_APR, SAVED_PICKLE };
static const char *const file_formats[] = {"safetensors", "gguf", "apr", "pt", NULL};

/* The field under one of its two names. */
static bool find_either(const Node *map, const char *key, const char *older, const Node **node,
                        GError **error)
{
    const Node *other = node_get(map, older);
    *node = node_get(map, key);
    if (*node && other)
        return node_fail(other, error, "%s and %s set the same thing; keep one", key, older);
    *node = *node ? *node : other;
    return true;
}

/* The manifest's word, or the legacy form's switch between two of the words. */
static bool read_choice(Reading *reading, const Node *block, OptionId option, const char *older,
                        const char *when_false, GError **error)
{
    const Node *node;
    if (!find_either(block, options[option].name, older, &node, error))
        return false;
    if (node_get(block, options[option].name))
        return reading_take(reading, option, node, error);
    bool truth = true;
    if (!field_truth(node, &truth, error))
        return false;
    reading_put(reading, option, node ? node : block, truth ? older : when_false);
    return true;
}

static bool read_bits(Reading *reading, const Node *block, bool enabled, GError **error)
{
    const Node *node = node_get(block, "bits");
    int bits = 0;
    if (field_integer(node, 2, 8, &bits, NULL) && (bits == 2 || bits == 4 || bits == 8)) {
        reading_put(reading, OPTION_TYPE, node, text_short("int%d", bits).text);
        return true;
    }
    if (enabled && !node)
        return node_fail(block, error, "the block states no width; add 'bits:' with 2, 4 or 8");
    if (enabled)
        return node_fail(node, error, "'%s' is not a number of bits; choose from 2, 4, 8",
                         text_short("%s", node->text).text);
    reading_idle(reading, block, block_section.prefix, "bits");
    reading_put(reading, OPTION_TYPE, block, "int8");
    return true;
}

static bool read_group_size(Reading *reading, const Node *block, GError **error)
{
    const Node *node = node_get(block, "group_size");
    int size = 0;
    if (g_str_equal(plan_text(reading->plan, OPTION_GRANULARITY), "per_group"))
        return reading_take(reading, OPTION_GROUP_SIZE, node, error);
    reading_idle(reading, block, block_section.prefix, "group_size");
    return field_integer(node, 0, G_MAXINT, &size, error);
}

/* Under QAT the observer chooses the range, and otherwise the calibration's method. */
static bool read_range(Reading *reading, const Node *block, GError **error)
{
    const Node *qat = node_get(block, "qat"), *calibration = node_get(block, "calibration");
    const Node *observer = node_get(qat, "observer"), *method = node_get(calibration, "method");
    bool trains = node_count(qat) > 0;
    size_t index;
    if (!reading_section(reading, qat, &qat_section, error) ||
        !reading_section(reading, calibration, &calibration_section, error) ||
        !field_truth(node_get(qat, "enabled"), &trains, error) ||
        !field_word(observer, "an observer", options[OPTION_RANGE].choices(), &index, error) ||
        !reading_take(reading, OPTION_RANGE, method, error) ||
        !reading_take(reading, OPTION_RANGE, trains ? observer : NULL, error) ||
        !reading_take(reading, OPTION_PERCENTILE, node_get(calibration, "percentile"), error) ||
        !reading_take(reading, OPTION_SAMPLES, node_get(calibration, "samples"), error))
        return false;

    if (trains)
        reading_put(reading, OPTION_METHOD, qat, "qat");
    else
        reading_idle(reading, qat, qat_section.prefix, "observer");
    if (trains && observer)
        reading_idle(reading, calibration, calibration_section.prefix, "method");
    if (g_strcmp0(plan_text(reading->plan, OPTION_RANGE), "percentile") != 0) {
        reading_idle(reading, calibration, calibration_section.prefix, "percentile");
        plan_unset(reading->plan, OPTION_PERCENTILE);
    }
    return true;
}

static bool read_block(Reading *reading, const Node *block, GError **error)
{
    const Node *exclusions = node_get(block, "exclude");
    bool enabled = true;
    if (!reading_section(reading, block, &block_section, error) ||
        !field_truth(node_get(block, "enabled"), &enabled, error) ||
        !read_bits(reading, block, enabled, error) ||
        !read_choice(reading, block, OPTION_SCHEME, "symmetric", "asymmetric", error) ||
        !read_choice(reading, block, OPTION_GRANULARITY, "per_channel", "per_tensor", error) ||
        !read_group_size(reading, block, error) || !read_range(reading, block, error) ||
        !reading_take(reading, OPTION_DOUBLE_QUANT, node_get(block, "double_quant"), error))
        return false;
    for (size_t i = 0; i < field_item_count(exclusions); i++)
        if (!reading_take(reading, OPTION_EXCLUDE, field_item(exclusions, i), error))
            return false;
    if (!enabled)
        reading_put(reading, OPTION_QUANTIZE, node_get(block, "enabled"), "false");
    return true;
}

/* QLoRA's frozen base is the one quantization that a file asks for outside the block. */
static bool read_qlora(Reading *reading, const Node *lora, GError **error)
{
    static const char *const types[] = {"nf4", "fp4", NULL};
    static const char *const widths[] = {"4", "2", "8", NULL};
    const Node *asked = node_get(lora, "quantize_base");
    size_t type = 0, width = 0;
    if (!field_word(node_get(lora, "quant_type"), "a QLoRA type", types, &type, error) ||
        !field_word(node_get(lora, "quantize_bits"), "a number of bits", widths, &width, error))
        return false;
    if (width > 0)
        reading_idle(reading, lora, "lora.", "quant_type");
    reading_put(reading, OPTION_TYPE, asked,
                width > 0 ? text_short("int%s", widths[width]).text : types[type]);
    reading_put(reading, OPTION_DOUBLE_QUANT, asked, "false");
    return reading_take(reading, OPTION_DOUBLE_QUANT, node_get(lora, "double_quantize"), error);
}

static bool read_quantization(Reading *reading, const Node *root, GError **error)
{
    const Node *block = node_get(root, "quantize"), *lora = node_get(root, "lora");
    bool qlora = false;
    if (!field_truth(node_get(lora, "quantize_base"), &qlora, error))
        return false;
    if (qlora && !block)
        return read_qlora(reading, lora, error);
    if (qlora)
        reading_idle(reading, lora, "lora.", "quantize_base");
    if (block)
        return read_block(reading, block, error);
    /* Either slip would leave the model unquantized. */
    const Entry *loose = node_find(root, "bits"), *misnamed = node_find(root, "quantization");
    if (loose)
        return node_fail(loose->key, error, "indent 'bits' and its neighbours under 'quantize:'");
    if (misnamed && node_find(misnamed->value, "bits"))
        return node_fail(misnamed->key, error,
                         "unknown key 'quantization'; did you mean quantize?");
    reading_warn(reading, root, "this file has no quantize block");
    reading_put(reading, OPTION_TYPE, root, "int8");
    reading_put(reading, OPTION_QUANTIZE, root, "false");
    return true;
}

static bool read_model(Reading *reading, const Node *root, GError **error)
{
    const Node *model = node_get(root, "model"), *source;
    size_t format;
    if (!reading_section(reading, model, &model_section, error) ||
        !find_either(model, "source", "path", &source, error) ||
        !field_word(node_get(model, "format"), "a format", file_formats, &format, error) ||
        !foreign_take_dtype(reading, node_get(model, "dtype"), error))
        return false;
    reading_idle(reading, model, model_section.prefix, "format");
    if (!source)
        return true;
    g_autofree char *path = entrenar_expand(source, root, error);
    if (!path || !g_str_has_prefix(path, "pacha://"))
        return path && foreign_set_path(reading, OPTION_MODEL, source, path, error);
    reading_warn(reading, source,
                 "a pacha registry cannot be read, so --model has to name a copy of %s", path);
    return true;
}

static bool read_output(Reading *reading, const Node *root, GError **error)
{
    const Node *output = node_get(root, "output"), *saved = node_get(output, "model");
    const Node *stated = node_get(saved, "format"), *folder = node_get(output, "dir");
    const Node *training = node_get(root, "training");
    size_t format = SAVED_SAFETENSORS;
    if (!reading_section(reading, output, &output_section, error) ||
        !reading_section(reading, saved, &saved_section, error) ||
        !field_word(stated, "a format", file_formats, &format, error))
        return false;
    if (format == SAVED_GGUF)
        reading_put(reading, OPTION_FORMAT, stated, "gguf");
    else if (format != SAVED_SAFETENSORS)
        reading_warn(reading, stated, "%s files are not written; the weights go into safetensors",
                     file_formats[format]);

    if (folder)
        reading_idle(reading, training, "training.", "output_dir");
    else
        folder = node_get(training, "output_dir");
    /* A block that stands alone says nothing of an output. */
    if (!folder && !node_find(root, "model") && !node_find(root, "entrenar"))
        return true;
    g_autofree char *path =
        folder ? entrenar_expand(folder, root, error) : g_strdup(DEFAULT_FOLDER);
    return path && foreign_set_output(reading, folder ? folder : root, path, error);
}

static bool check_version(const Node *root, GError **error)
{
    const Node *stated = node_get(root, "entrenar");
    int version;
    return field_integer(stated, 1, 1, &version, NULL) ||
           node_fail(stated, error, "only version 1.0 of entrenar's manifest can be read");
}

bool entrenar_read(Reading *reading, const Node *root, GError **error)
{
    if (!node_find(root, "quantize") && (node_find(root, "bits") || node_find(root, "enabled")))
        return read_block(reading, root, error);
    return check_version(root, error) && reading_section(reading, root, &root_section, error) &&
           read_model(reading, root, error) && read_quantization(reading, root, error) &&
           read_output(reading, root, error);
}
