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
    if (!network || !network_check_length(network, CORPUS_LENGTH, error))
        return NULL;
    return g_steal_pointer(&network);
}

Export *calibration_export(const Model *model, GError **error)
{
    Export *export = export_gguf_to_run(model, error);
    if (!export)
        g_prefix_error(error, "calibration needs the model in llama.cpp's form: ");
    return export;
}

bool calibration_check_kind(const Model *model, GError **error)
{
    return !model->config || !model->architecture || export_gguf_knows(model) ||
           status_fail(error,
                       "%s: model_type '%s' does not support calibration, so quantplan can measure "
                       "only the "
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

static Sequences *read_corpus(const Export *export, const CalibrationRequest *request,
                              GPtrArray *warnings, GError **error)
{
    g_autoptr(GgufMetadata) metadata = gguf_metadata_copy(export->metadata);
    Export tokenizing = *export;
    tokenizing.metadata = metadata;
    if (request->pre_tokenizer) {
        gguf_set_string(metadata, "tokenizer.ggml.pre", request->pre_tokenizer);
        tokenizing.pre_tokenizer_problem = NULL;
    }
    return corpus_read(&tokenizing, request->text, request->samples, warnings, error);
}

/* The request's text, followed by any that the model generates. */
static Sequences *read_sequences(const Network *network, const CalibrationRequest *request,
                                 GPtrArray *warnings, GError **error)
{
    size_t more = request->generated_samples;
    if (network->bidirectional && g_strcmp0(request->text, CALIBRATION_SELF) == 0) {
        status_set(error, STATUS_FAILED,
                   "%s: its attention is bidirectional, so it writes no text; give --calibration a "
                   "file, or " CORPUS_BUILT_IN,
                   network->export->model->path);
        return NULL;
    }
    if (g_strcmp0(request->text, CALIBRATION_SELF) == 0)
        return generated_text(network, request->samples + more, &request->runtime, warnings, error);
    g_autoptr(Sequences) all = read_corpus(network->export, request, warnings, error);
    if (!all || more == 0 || network->bidirectional)
        return g_steal_pointer(&all);

    if (!generated_text_fits(network, more)) {
        status_set(error, STATUS_FAILED,
                   "%s: --effort has the model write more text, and it does not fit in this "
                   "machine's memory; give a longer --calibration and more --samples instead",
                   network->export->model->path);
        return NULL;
    }
    g_autoptr(Sequences) generated =
        generated_text(network, more, &request->runtime, warnings, error);
    if (!generated)
        return NULL;
    size_t had = all->count * all->length, added = generated->count * generated->length;
    all->tokens = g_renew(uint32_t, all->tokens, had + added);
    memcpy(all->tokens + had, generated->tokens, added * sizeof *all->tokens);
    all->count += generated->count;
    return g_steal_pointer(&all);
}

/* Makes the working folder of --keep-temp, with tokens.txt in it: a line for each sequence. */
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
    calibration->network = calibration_network(export, error);
    if (!calibration->network)
        return NULL;
    calibration->sequences = read_sequences(calibration->network, request, warnings, error);
    if (!calibration->sequences || (request->keep_temp && !make_folder(calibration, error)))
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

Calibration calibration_truncated(const Calibration *calibration, size_t count, Sequences *room)
{
    Calibration first = *calibration;
    *room = *calibration->sequences;
    room->count = MIN(room->count, count);
    first.sequences = room;
    return first;
}

bool calibration_add_to_key(const Calibration *calibration, GChecksum *key, GError **error)
{
    ShortText arithmetic =
        text_short("%s %d", isa_name(codec_isa()), matmul_uses_bf16(&calibration->runtime));
    cache_key_add_text(key, arithmetic.text);
    const Sequences *sequences = calibration->sequences;
    cache_key_add(key, sequences->tokens,
                  sequences->count * sequences->length * sizeof *sequences->tokens);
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
                   passes * network_calibrated_weights(calibration->network));
    return true;
}
