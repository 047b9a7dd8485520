/* GGUF files and safetensors folders: each is opened, planned, converted and opened again. */
#include "fuzz.h"

#include "job/job.h"

#include <stdlib.h>
#include <string.h>

/* A folder is its files in this order, with this between them. An empty one is left out. */
#define BETWEEN_FILES "\n--next--\n"
static const char *const folder_files[] = {"model.safetensors",
                                           "config.json",
                                           "model.safetensors.index.json",
                                           "other.safetensors",
                                           "tokenizer.json",
                                           "tokenizer_config.json",
                                           "tokenizer.model",
                                           "tekken.json",
                                           "qwen.tiktoken",
                                           "README.md",
                                           "modules.json",
                                           "1_Pooling/config.json",
                                           "generation_config.json"};

enum { LARGEST_RESULT = 1 << 20 };

typedef struct {
    const char *format, *type, *output;
} Conversion;

static const Conversion conversions[] = {
    {"gguf", "Q4_K_M", "./result.gguf"},
    {"safetensors", "int4", "./result.safetensors"},
    {"compressed-tensors", "fp8", "./result/"},
    {"gguf", "F16", "./result.gguf"},
    {"awq", "int4", "./result/"},
    {"bitsandbytes", "nf4", "./result/"},
    {"mlx", "affine4", "./result/"},
    {"comfyui", "int8", "./result.safetensors"},
};

static void check_result(const Layout *layout, const char *path)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Model) result = model_open(path, &error);
    /* A source's stray codes and markers are carried over, and a safetensors result may be refused
     * for them. */
    if (!result && layout->metadata)
        g_error("the result does not open: %s", error->message);
    uint64_t bytes = 0;
    for (guint i = 0; result && i < result->inputs->len; i++)
        bytes += ((const Input *)result->inputs->pdata[i])->size;
    g_assert(!result || bytes == layout->bytes);
}

static void convert(const char *source, const Conversion *conversion)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Plan) plan = plan_new();
    plan_put(plan, OPTION_MODEL, source, ORIGIN_FLAG);
    plan_put(plan, OPTION_FORMAT, conversion->format, ORIGIN_FLAG);
    plan_put(plan, OPTION_TYPE, conversion->type, ORIGIN_FLAG);
    plan_put(plan, OPTION_OUTPUT, conversion->output, ORIGIN_FLAG);
    g_autoptr(Catalog) catalog = catalog_open(plan, NULL, &error);
    g_autoptr(Layout) layout = catalog ? layout_new(catalog, plan, NULL, NULL, NULL, &error) : NULL;
    if (!fuzz_check(layout != NULL, &error) || layout->bytes > LARGEST_RESULT)
        return;
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_auto(Job) job = {.threads = 1, .progress = &(Progress){0}, .warnings = warnings};
    job_add_output(&job, layout, conversion->output, false);
    if (fuzz_check(job_run(&job, &error), &error))
        check_result(layout, conversion->output);
}

static void check_inside_folder(const Model *model)
{
    g_autofree char *folder = realpath("model", NULL);
    for (guint i = 0; i < model->inputs->len; i++) {
        g_autofree char *path = realpath(((const Input *)model->inputs->pdata[i])->path, NULL);
        g_assert(path && g_str_has_prefix(path, folder) && path[strlen(folder)] == '/');
    }
}

/* The input's length chooses the conversion, so that a seed is a plain file. */
static bool try_model(const char *source, size_t size)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Model) model = model_open(source, &error);
    if (!fuzz_check(model != NULL, &error))
        return false;
    check_inside_folder(model);
    for (guint i = 0; model->metadata && i < model->metadata->fields->len; i++)
        g_free(gguf_field_describe(model->metadata->fields->pdata[i]));
    convert(source, &conversions[size % G_N_ELEMENTS(conversions)]);
    return true;
}

bool fuzz_gguf(GBytes *input)
{
    mkdir("model", 0700);
    fuzz_write_bytes("model/model.gguf", input);
    return try_model("./model/model.gguf", g_bytes_get_size(input));
}

bool fuzz_safetensors(GBytes *input)
{
    size_t size, start = 0;
    const char *data = g_bytes_get_data(input, &size);
    g_mkdir_with_parents("model/1_Pooling", 0700);
    for (size_t i = 0; i < G_N_ELEMENTS(folder_files) && start < size; i++) {
        const char *end = memmem(data + start, size - start, BETWEEN_FILES, strlen(BETWEEN_FILES));
        size_t length = end ? (size_t)(end - data) - start : size - start;
        if (length > 0)
            fuzz_write(text_short("model/%s", folder_files[i]).text, data + start, length);
        /* What an index would find, if it were let out of the folder. */
        if (i == 0)
            fuzz_write("outside.safetensors", data, length);
        start += length + strlen(BETWEEN_FILES);
    }
    return try_model("./model", size);
}
