#include "job/output/fingerprint.h"

#include "base/checksum.h"
#include "base/json_scan.h"
#include "calib/data/corpus.h"
#include "encode/cache_key.h"
#include "eval/measurements.h"
#include "model/companion.h"
#include "nn/matmul.h"
#include "quant/codec.h"

#include <string.h>

/* Raise this when the staging folder's files or the journal's records change. */
#define VERSION_OF_WORK "3"

G_STATIC_ASSERT((int)FINGERPRINT_COUNT <= (int)JOURNAL_MAX_FIELDS);

static void add_text(GChecksum *sum, const char *text)
{
    text = text ? text : "";
    cache_key_add(sum, text, strlen(text) + 1);
}

static void add_digest(GChecksum *sum, Digest digest)
{
    g_checksum_update(sum, digest.bytes, sizeof digest.bytes);
}

/* Makes a field of what the sum has been given, and empties the sum. `value` may be NULL. */
static void finish_field(FingerprintField *field, GChecksum *sum, const char *value)
{
    add_text(sum, "");
    field->digest = digest_finish(sum);
    g_strlcpy(field->value, value ? value : "", sizeof field->value);
    g_checksum_reset(sum);
}

static void set_plain_field(FingerprintField *field, const char *value)
{
    field->digest = digest_of(value, strlen(value));
    g_strlcpy(field->value, value, sizeof field->value);
}

static bool add_tokens(GChecksum *sum, const Catalog *catalog, const CalibrationRequest *request,
                       GError **error)
{
    g_autoptr(Export) converted = NULL;
    const Export *export = catalog_runnable_export(catalog, &converted, error);
    if (!export)
        return false;
    Export tokenizing = *export;
    g_autoptr(GgufMetadata) metadata = tokenizing.metadata = gguf_metadata_copy(export->metadata);
    if (request->pre_tokenizer) {
        gguf_set_string(metadata, "tokenizer.ggml.pre", request->pre_tokenizer);
        tokenizing.pre_tokenizer_problem = NULL;
    }
    return corpus_add_to_key(sum, &tokenizing, request->text, request->samples, error);
}

/* The user's data counts by its tokens. For the built-in text, or one that the model writes, the
 * tokenizer's files say as much at less cost. */
static bool add_calibration_text(GChecksum *sum, const Layout *layout,
                                 const CalibrationRequest *request, GError **error)
{
    add_text(sum, request->pre_tokenizer);
    if (request->text && !g_str_equal(request->text, CALIBRATION_SELF))
        return add_tokens(sum, layout->catalog, request, error);
    add_text(sum, request->text);
    g_autoptr(json_t) names = companion_group("tokenizer", "names");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        g_autoptr(GBytes) file = NULL;
        if (!model_read_file(layout->catalog->model, name, &file, error))
            return false;
        add_text(sum, name);
        if (file)
            add_digest(sum, digest_of(g_bytes_get_data(file, NULL), g_bytes_get_size(file)));
    }
    return true;
}

static bool take_calibration(FingerprintField *fields, const Layout *layout, GError **error)
{
    CalibrationRequest request = layout_calibration(layout, 1, NULL);
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
    if (!add_calibration_text(sum, layout, &request, error))
        return false;
    g_autofree char *dataset = calibration_dataset(request.text);
    finish_field(&fields[FINGERPRINT_TEXT], sum, dataset);
    set_plain_field(&fields[FINGERPRINT_SAMPLES], text_short("%zu", request.samples).text);
    set_plain_field(&fields[FINGERPRINT_EFFORT], text_short("%u", plan_effort(layout->plan)).text);
    /* Calibration's results differ from one processor to another, and must not be mixed. */
    ShortText processor = text_short("%s%s", isa_name(codec_isa()),
                                     matmul_uses_bf16(&request.runtime) ? " with BF16" : "");
    set_plain_field(&fields[FINGERPRINT_PROCESSOR], processor.text);
    return true;
}

static void add_options(GChecksum *sum, const Layout *layout)
{
    /* Adapters and the importance matrix count by their files, however those are spelled. */
    g_autoptr(Plan) plan = plan_copy(layout->plan);
    plan_unset(plan, OPTION_LORA);
    plan_unset(plan, OPTION_IMATRIX);
    g_autofree char *recipe = catalog_recipe(layout->catalog, plan);
    add_text(sum, recipe);
    cache_key_add_encoders(sum, &layout->target);
    for (size_t i = 0; i < layout->count; i++) {
        const ExportTensor *tensor = &layout->catalog->tensors[i];
        add_text(sum, tensor->name);
        add_text(sum, tensor->source_name);
        add_text(sum, tensor->takes_scale ? "scale" : "");
    }
}

static void add_imatrix(GChecksum *sum, const Layout *layout)
{
    cache_key_add_file(sum, layout->imatrix->input);
    for (size_t i = 0; i < layout->count; i++)
        add_text(sum, imatrix_find(layout->imatrix, layout->catalog->tensors[i].name) ? "+" : "");
}

bool fingerprint_take(Fingerprint *fingerprint, const FileMap *map, const Fingerprint *sibling,
                      GError **error)
{
    const Layout *layout = map->layout;
    const Model *model = layout->catalog->model;
    *fingerprint = (Fingerprint){0};
    FingerprintField *fields = fingerprint->fields;
    if (layout_calibrates(layout) && !take_calibration(fields, layout, error))
        return false;
    set_plain_field(&fields[FINGERPRINT_METHOD],
                    layout_calibrates(layout) ? layout_method(layout) : "rtn");

    g_autoptr(GChecksum) sum = cache_key_new(VERSION_OF_WORK);
    finish_field(&fields[FINGERPRINT_RELEASE], sum, PACKAGE_VERSION);
    if (sibling) {
        fields[FINGERPRINT_SOURCE] = sibling->fields[FINGERPRINT_SOURCE];
    } else {
        cache_key_add_model(sum, model);
        finish_field(&fields[FINGERPRINT_SOURCE], sum, NULL);
    }
    g_autofree char *config = model->config ? json_file_text(model->config) : NULL;
    add_text(sum, config);
    cache_key_add_description(sum, model);
    add_digest(sum,
               digest_of(model->merged_factors->data, model->merged_factors->len * sizeof(double)));
    finish_field(&fields[FINGERPRINT_CONFIG], sum, NULL);
    if (layout->imatrix)
        add_imatrix(sum, layout);
    finish_field(&fields[FINGERPRINT_IMATRIX], sum, NULL);
    add_options(sum, layout);
    finish_field(&fields[FINGERPRINT_OPTIONS], sum, layout->target.format->name);
    for (size_t i = 0; i < layout->count; i++)
        add_text(sum, layout->tensors[i].type->name);
    finish_field(&fields[FINGERPRINT_TYPES], sum, layout_type_name(layout).text);
    cache_key_add(sum, map->shards, layout->count * sizeof *map->shards);
    for (guint i = 0; i < map->parts->len; i++) {
        const StoredTensor *part = &g_array_index(map->parts, StoredTensor, i);
        cache_key_add(sum, &part->offset, sizeof part->offset);
    }
    finish_field(&fields[FINGERPRINT_OFFSETS], sum, text_short("%u", layout->shards->len).text);

    for (FingerprintFieldId id = 0; id < FINGERPRINT_TYPES; id++)
        add_digest(sum, fields[id].digest);
    if (layout_refines(layout))
        add_digest(sum, fields[FINGERPRINT_TYPES].digest);
    fingerprint->origin = digest_finish(sum);
    return true;
}

static bool is_known(const FingerprintField *field)
{
    return !digest_equal(field->digest, (Digest){0});
}

bool fingerprint_read_source(Fingerprint *fingerprint, const Model *model, const Progress *progress,
                             GError **error)
{
    enum { STEP_BYTES = 64 << 20 };
    if (is_known(&fingerprint->fields[FINGERPRINT_CONTENTS]))
        return true;
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
    for (guint i = 0; i < model->inputs->len; i++) {
        const Input *input = model->inputs->pdata[i];
        add_text(sum, input->checksum);
        for (uint64_t done = 0; !input->checksum && done < input->size; done += STEP_BYTES) {
            Digest digest;
            if (progress && progress->cancelled)
                return status_cancel(error);
            if (!checksum_of_input(input, done, MIN(STEP_BYTES, input->size - done), &digest,
                                   error))
                return false;
            add_digest(sum, digest);
        }
    }
    finish_field(&fingerprint->fields[FINGERPRINT_CONTENTS], sum, NULL);
    return true;
}

static bool differs(const Fingerprint *fingerprint, const Journal *journal, FingerprintFieldId id)
{
    return !digest_equal(fingerprint->fields[id].digest, journal->fields[id].digest);
}

char *fingerprint_find_change(Fingerprint *fingerprint, const Model *model, const Journal *journal)
{
    /* What has changed; then the detail, and how to put it where the earlier value is known. */
    static const struct {
        const char *subject, *detail, *before_value;
    } words[] = {
        [FINGERPRINT_RELEASE] = {"quantplan", "its build", "its release was"},
        [FINGERPRINT_SOURCE] = {"the source", "its weights or an adapter's", NULL},
        [FINGERPRINT_CONFIG] = {"the source",
                                "its config.json or description, or an adapter's strength", NULL},
        [FINGERPRINT_METHOD] = {"the plan", "--method", "--method was"},
        [FINGERPRINT_TEXT] = {"the calibration data", "its text or its tokens",
                              "--calibration was"},
        [FINGERPRINT_SAMPLES] = {"the plan", "--samples", "--samples was"},
        [FINGERPRINT_EFFORT] = {"the plan", "--effort", "--effort was"},
        [FINGERPRINT_PROCESSOR] = {"the processor", "its kind", "it was"},
        [FINGERPRINT_IMATRIX] = {"the plan", "its importance matrix", NULL},
        [FINGERPRINT_OPTIONS] = {"the plan", "its scheme, pruning or --override-kv",
                                 "--format was"},
        [FINGERPRINT_TYPES] = {"the plan", "some tensors' types", "the type was"},
        [FINGERPRINT_OFFSETS] = {"the plan", "its shards or metadata", "the number of shards was"},
    };
    /* A cause comes before what follows from it: other samples are other tokens too. */
    static const FingerprintFieldId order[] = {
        FINGERPRINT_RELEASE, FINGERPRINT_CONFIG,    FINGERPRINT_METHOD,  FINGERPRINT_SAMPLES,
        FINGERPRINT_EFFORT,  FINGERPRINT_TEXT,      FINGERPRINT_IMATRIX, FINGERPRINT_TYPES,
        FINGERPRINT_OPTIONS, FINGERPRINT_PROCESSOR, FINGERPRINT_SOURCE,  FINGERPRINT_OFFSETS};
    for (size_t i = 0; i < G_N_ELEMENTS(order); i++) {
        FingerprintFieldId id = order[i];
        bool changed = differs(fingerprint, journal, id);
        if (id == FINGERPRINT_OFFSETS && journal->written->len == 0)
            changed = false;
        /* Equal contents outweigh another path or time of modification. */
        if (id == FINGERPRINT_SOURCE && model && is_known(&journal->fields[FINGERPRINT_CONTENTS]) &&
            fingerprint_read_source(fingerprint, model, NULL, NULL))
            changed = differs(fingerprint, journal, FINGERPRINT_CONTENTS);
        if (!changed)
            continue;
        const char *was = journal->fields[id].value;
        if (words[id].before_value && *was && !g_str_equal(was, fingerprint->fields[id].value))
            return g_strdup_printf("%s has changed (%s %s)", words[id].subject,
                                   words[id].before_value, was);
        return g_strdup_printf("%s has changed (%s)", words[id].subject, words[id].detail);
    }
    return NULL;
}
