#include "job/fingerprint.h"

#include "codec/codec.h"
#include "format/json_scan.h"
#include "measure/cache.h"
#include "measure/figures.h"
#include "refine/refine.h"
#include "runtime/matmul.h"

#include <string.h>

/* Raise it when the stage's files or the journal's records change. */
#define VERSION_OF_WORK "1"

static void add_text(GChecksum *sum, const char *text)
{
    g_checksum_update(sum, (const guchar *)(text ? text : ""), text ? (gssize)strlen(text) + 1 : 1);
}

static void add_bytes(GChecksum *sum, GBytes *bytes)
{
    g_checksum_update(sum, g_bytes_get_data(bytes, NULL), (gssize)g_bytes_get_size(bytes));
}

static void add_types(GChecksum *sum, const Layout *layout)
{
    for (size_t i = 0; i < layout->count; i++)
        add_text(sum, layout->tensors[i].type->name);
}

/* It turns the calibration's text into what the model is run on. */
static bool add_tokenizer(GChecksum *sum, const Model *model, GError **error)
{
    static const char *const names[] = {
        "tokenizer.json", "tokenizer.model",   "tokenizer_config.json",  "vocab.json",
        "merges.txt",     "added_tokens.json", "special_tokens_map.json"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autoptr(GBytes) file = NULL;
        if (!model_read_file(model, names[i], &file, error))
            return false;
        add_text(sum, names[i]);
        if (file)
            add_bytes(sum, file);
    }
    return true;
}

static void add_source(GChecksum *sum, const Model *model)
{
    cache_key_add_model(sum, model);
    g_autofree char *config = model->config ? json_file_text(model->config) : NULL;
    add_text(sum, config);
}

/* Its results differ from one processor to another, and must not be mixed. */
static void add_calibration(GChecksum *sum, const Layout *layout)
{
    CalibrationRequest request = plan_calibration(layout->plan, 1, NULL);
    bool is_file = request.text && !g_str_equal(request.text, CALIBRATION_SELF);
    g_autoptr(Input) text = is_file ? input_open(request.text, NULL) : NULL;
    if (text)
        cache_key_add_file(sum, text);
    else
        add_text(sum, request.text);
    add_text(sum, layout_method(layout));
    add_text(sum, request.pre_tokenizer);
    add_text(sum, text_short("%zu %u %s %d", request.samples, plan_effort(layout->plan),
                             isa_name(codec_isa()), matmul_uses_bf16(&request.runtime))
                      .text);
    /* A search makes every tensor depend on how the others are rounded. */
    if (refine_is_needed(layout))
        add_types(sum, layout);
}

static void add_encoding(GChecksum *sum, const Layout *layout)
{
    g_autofree char *recipe = catalog_recipe(layout->catalog, layout->plan);
    add_text(sum, recipe);
    figures_digest_encoders(sum, &layout->target);
    if (layout->imatrix)
        cache_key_add_file(sum, layout->imatrix->input);
    for (size_t i = 0; i < layout->count; i++) {
        const ExportTensor *tensor = &layout->catalog->tensors[i];
        add_text(sum, tensor->name);
        add_text(sum, tensor->source_name);
        add_text(sum, layout->imatrix && imatrix_find(layout->imatrix, tensor->name) ? "+" : "");
        add_text(sum, tensor->takes_scale ? "scale" : "");
    }
    if (layout->calibrates)
        add_calibration(sum, layout);
}

static Digest so_far(const GChecksum *sum)
{
    g_autoptr(GChecksum) copy = g_checksum_copy(sum);
    return digest_finish(copy);
}

bool fingerprint_take(Fingerprint *fingerprint, const Placing *placing, GError **error)
{
    const Layout *layout = placing->layout;
    const Model *model = layout->catalog->model;
    g_autoptr(GChecksum) sum = cache_key_new(VERSION_OF_WORK);
    add_source(sum, model);
    fingerprint->source = so_far(sum);
    if (layout->calibrates && !add_tokenizer(sum, model, error))
        return false;
    add_encoding(sum, layout);
    fingerprint->origin = so_far(sum);
    add_types(sum, layout);
    for (guint i = 0; i < placing->headers->len; i++)
        add_bytes(sum, placing->headers->pdata[i]);
    fingerprint->plan = so_far(sum);
    return true;
}
