#include "calib/calibration.h"

#include "base/path.h"
#include "calib/data/corpus.h"
#include "calib/data/generated_text.h"
#include "encode/cache_key.h"
#include "nn/matmul.h"
#include "quant/codec.h"

#include <string.h>

Network *calibration_network(const Export *export, GError **error)
{
    g_autoptr(Network) network = network_new(export, error);
    return network && network_check_length(network, CORPUS_LENGTH, error)
               ? g_steal_pointer(&network)
               : NULL;
}

Export *calibration_export(const Model *model, GError **error)
{
    Export *export = export_gguf_to_run(model, error);
    if (!export)
        g_prefix_error(error, "calibration runs the model as llama.cpp would, and cannot: ");
    return export;
}

bool calibration_check_kind(const Model *model, GError **error)
{
    return !model->config || !model->architecture || export_gguf_knows(model) ||
           status_fail(error,
                       "%s: quantplan cannot run model_type '%s', so it can measure only the "
                       "error of its weights",
                       model->path, model->architecture);
}

bool calibration_check(const Export *export, GError **error)
{
    g_autoptr(Network) network = calibration_network(export, error);
    return network != NULL;
}

char *calibration_dataset(const char *text)
{
    return text ? g_filename_display_basename(text) : g_strdup(CORPUS_BUILT_IN);
}

static Sequences *read_text(const Calibration *calibration, const CalibrationRequest *request,
                            GPtrArray *warnings, GError **error)
{
    if (g_strcmp0(request->text, CALIBRATION_SELF) == 0)
        return generated_text(calibration->network, request->samples + request->generated_samples,
                              &calibration->runtime, warnings, error);
    Export export = *calibration->network->export;
    g_autoptr(GgufMetadata) metadata = export.metadata = gguf_metadata_copy(export.metadata);
    if (request->pre_tokenizer) {
        gguf_set_string(metadata, "tokenizer.ggml.pre", request->pre_tokenizer);
        export.pre_tokenizer_problem = NULL;
    }
    return corpus_read(&export, request->text, request->samples, warnings, error);
}

static bool add_own_text(Calibration *calibration, const CalibrationRequest *request,
                         GPtrArray *warnings, GError **error)
{
    if (request->generated_samples == 0 || g_strcmp0(request->text, CALIBRATION_SELF) == 0)
        return true;
    if (!generated_text_fits(calibration->network, request->generated_samples))
        return status_fail(
            error,
            "%s: --effort has the model write more text, and it does not fit in this "
            "machine's memory; give a longer --calibration and more --samples instead",
            calibration->network->export->model->path);
    g_autoptr(Sequences) own = generated_text(calibration->network, request->generated_samples,
                                              &calibration->runtime, warnings, error);
    if (!own)
        return false;
    Sequences *all = calibration->sequences;
    size_t had = all->count * all->length, added = own->count * own->length;
    all->tokens = g_renew(uint32_t, all->tokens, had + added);
    memcpy(all->tokens + had, own->tokens, added * sizeof *own->tokens);
    all->count += own->count;
    return true;
}

/* It starts with the tokens, a line for each sequence. */
static bool make_folder(Calibration *calibration, GError **error)
{
    calibration->folder = g_build_filename(g_get_tmp_dir(), "quantplan-calibration-XXXXXX", NULL);
    if (!g_mkdtemp(calibration->folder))
        return status_errno(error, "%s: cannot make calibration's working folder; set TMPDIR",
                            g_get_tmp_dir());
    calibration->runtime.folder = calibration->folder;
    const Sequences *sequences = calibration->sequences;
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < sequences->count * sequences->length; i++)
        g_string_append_printf(text, "%u%c", sequences->tokens[i],
                               (i + 1) % sequences->length ? ' ' : '\n');
    g_autofree char *path = g_build_filename(calibration->folder, "tokens.txt", NULL);
    g_autofree char *line =
        g_strconcat("Keeping calibration's files in ", calibration->folder, NULL);
    progress_tell(calibration->runtime.progress, line);
    return path_store(path, text->str, text->len, error);
}

Calibration *calibration_open(const Export *export, const CalibrationRequest *request,
                              GPtrArray *warnings, GError **error)
{
    g_autoptr(Calibration) calibration = g_new0(Calibration, 1);
    calibration->runtime = request->runtime;
    calibration->checkpoint_folder = request->checkpoint_folder;
    calibration->dataset = calibration_dataset(request->text);
    if (!(calibration->network = calibration_network(export, error)) ||
        !(calibration->sequences = read_text(calibration, request, warnings, error)) ||
        !add_own_text(calibration, request, warnings, error) ||
        (request->keep_temp && !make_folder(calibration, error)))
        return NULL;
    return g_steal_pointer(&calibration);
}

void calibration_free(Calibration *calibration)
{
    if (!calibration)
        return;
    network_free(calibration->network);
    sequences_free(calibration->sequences);
    g_free(calibration->dataset);
    g_free(calibration->folder);
    g_free(calibration);
}

Calibration calibration_truncated(const Calibration *calibration, size_t most, Sequences *room)
{
    Calibration first = *calibration;
    *room = *calibration->sequences;
    room->count = MIN(room->count, most);
    first.sequences = room;
    return first;
}

bool calibration_add_to_key(const Calibration *calibration, GChecksum *key, GError **error)
{
    const Sequences *sequences = calibration->sequences;
    ShortText arithmetic =
        text_short("%s %d", isa_name(codec_isa()), matmul_uses_bf16(&calibration->runtime));
    g_checksum_update(key, (const guchar *)arithmetic.text, -1);
    g_checksum_update(key, (const guchar *)sequences->tokens,
                      (gssize)(sequences->count * sequences->length * sizeof *sequences->tokens));
    return cache_key_add_export(key, calibration->network->export, error);
}

ShortText calibration_activity(size_t sequences)
{
    return text_short("Calibrating on %zu sequence%s", sequences, text_plural(sequences));
}

bool calibration_begin(const Calibration *calibration, const Forecast *forecast, unsigned passes,
                       GError **error)
{
    ShortText what = calibration_activity(calibration->sequences->count);
    if (!forecast_tell(forecast, what.text, &calibration->runtime, error))
        return false;
    progress_begin(calibration->runtime.progress, "Calibrating",
                   passes * calibration->network->block_weights);
    return true;
}
