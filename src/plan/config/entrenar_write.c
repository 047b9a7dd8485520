/* A plan as one of entrenar's manifests. */
#include "hub/hub_id.h"
#include "plan/config/translator.h"
#include "plan/config/yaml_emit.h"

#include <string.h>

static char *keep_glob(const char *glob, size_t matches G_GNUC_UNUSED)
{
    return g_strdup(glob);
}

static bool set_path(Translator *translator, json_t *map, const char *key, const char *path,
                     GError **error)
{
    if (strstr(path, "{{") || strstr(path, "${"))
        translator_lose(translator, "the path %s, whose braces read as a template", path);
    return translator_set_path(map, key, path, error);
}

static void add_scheme(Translator *translator, json_t *block)
{
    const Layout *layout = translator->layout;
    g_autofree char *scheme = translator_value(translator, OPTION_SCHEME);
    g_autofree char *granularity = translator_value(translator, OPTION_GRANULARITY);
    g_autofree char *group = translator_value(translator, OPTION_GROUP_SIZE);
    const char *their_scheme = g_str_equal(scheme, "none") ? "symmetric" : scheme;
    const char *their_granularity =
        g_str_equal(granularity, "per_tensor") || g_str_equal(granularity, "per_channel")
            ? granularity
            : "per_group";
    translator_assume(translator, OPTION_SCHEME, their_scheme);
    translator_assume(translator, OPTION_GRANULARITY, their_granularity);
    translator_assume(translator, OPTION_DOUBLE_QUANT, "false");
    translator_carry(translator, OPTION_GROUP_SIZE);
    json_object_set_new(block, "scheme", json_string(their_scheme));
    json_object_set_new(block, "granularity", json_string(their_granularity));
    json_int_t size = layout->preset->base->kind == TYPE_KIND_QUANTIZED
                          ? layout->preset->base->block_length
                          : g_ascii_strtoll(group, NULL, 10);
    if (g_str_equal(their_granularity, "per_group") && size > 0)
        json_object_set_new(block, "group_size", json_integer(size));
}

static void set_number(json_t *map, const char *key, const char *text)
{
    if (text)
        json_object_set_new(map, key, json_real(g_ascii_strtod(text, NULL)));
}

static void add_range(Translator *translator, json_t *block)
{
    static const char *const observers[] = {"minmax", "histogram", "percentile", NULL};
    static const char *const methods[] = {"minmax", "percentile", "mse", NULL};
    const Method *named = plan_method(translator->layout->plan);
    bool trains = named && named->trains;
    g_autofree char *range = translator_value(translator, OPTION_RANGE);
    json_auto_t *calibration = json_object();
    bool observed = trains && g_strv_contains(observers, range);
    if (trains) {
        translator_carry(translator, OPTION_METHOD);
        json_object_set_new(
            block, "qat", json_pack("{sbss*}", "enabled", 1, "observer", observed ? range : NULL));
        set_number(calibration, "samples", translator_carry(translator, OPTION_SAMPLES));
    }
    const char *method = observed || g_strv_contains(methods, range) ? range : "mse";
    translator_assume(translator, OPTION_RANGE, method);
    if (!observed)
        json_object_set_new(calibration, "method", json_string(method));
    if (g_str_equal(range, "percentile"))
        set_number(calibration, "percentile", translator_carry(translator, OPTION_PERCENTILE));
    if (json_object_size(calibration) > 0)
        json_object_set(block, "calibration", calibration);
}

static json_t *block_of(Translator *translator)
{
    const Layout *layout = translator->layout;
    const Type *base = layout->preset->base;
    int bits = type_bits(base) < 6 ? 4 : 8;
    if (type_bits(base) < 3)
        bits = 2;
    bool enabled = type_is_quantized(base) && !plan_is_off(layout->plan);
    translator_carry(translator, OPTION_QUANTIZE);
    translator_assume(translator, OPTION_TYPE,
                      type_is_quantized(base) ? text_short("int%d", bits).text : PRESET_COPY);

    json_t *block = json_pack("{sbsi}", "enabled", enabled, "bits", bits);
    add_scheme(translator, block);
    add_range(translator, block);
    json_auto_t *spared = translator_spared(translator, keep_glob);
    if (json_array_size(spared) > 0)
        json_object_set(block, "exclude", spared);
    return block;
}

/* entrenar has two formats in common with us, and one of them stands for several of ours. */
static const char *format_of(Translator *translator)
{
    const Format *format = translator->layout->target.format;
    translator_carry(translator, OPTION_FORMAT);
    if (format->loaded_by & ENGINE_LLAMA_CPP)
        return "gguf";
    const Model *model = translator->layout->catalog->model;
    if (translator->layout->quantized > 0)
        translator_assume(translator, OPTION_FORMAT,
                          model->config && model->architecture ? "compressed-tensors"
                                                               : "safetensors");
    return "safetensors";
}

char *entrenar_write(Translator *translator, GError **error)
{
    const Layout *layout = translator->layout;
    const char *path = translator_carry(translator, OPTION_MODEL);
    const char *dtype = translator_carry(translator, OPTION_DTYPE);
    g_autofree char *source =
        g_strconcat(hub_is_id(path) && !strstr(path, "://") ? "hf://" : "", path, NULL);
    g_autofree char *name = layout_file_name(layout, "");
    g_autofree char *folder = layout_output(layout);
    translator_carry(translator, OPTION_OUTPUT);
    translator_carry(translator, OPTION_PARENTS);

    json_t *model = json_object(), *output = json_object();
    json_auto_t *root =
        json_pack("{sssssssososo}", "entrenar", "1.0", "name", name, "version", "1.0.0", "model",
                  model, "quantize", block_of(translator), "output", output);
    if (!set_path(translator, model, "source", source, error) ||
        !set_path(translator, output, "dir", folder, error))
        return NULL;
    if (dtype)
        json_object_set_new(model, "dtype", json_string(format_torch_dtype(type_named(dtype))));
    json_object_set_new(output, "model", json_pack("{ss}", "format", format_of(translator)));
    return emit_yaml(root);
}
