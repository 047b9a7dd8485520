#include "calib/data/generated_text.h"

#include "base/machine.h"
#include "calib/data/corpus.h"
#include "encode/cache_key.h"
#include "nn/generate.h"
#include "nn/tokenizer/tokenizer.h"
#include "quant/codec.h"

#include <string.h>

#define CACHE_VERSION "2"

/* A batch is the sequences that are generated side by side. It shrinks to fit the memory. */
enum { MAX_BATCH = 64, MIN_BATCH = 8, SEED = 1729, MAX_CACHED = 50 };

/* Three quarters of the machine's memory, or of its container's. */
static uint64_t spare_memory(void)
{
    return machine_memory() / 4 * 3;
}

bool generated_text_restore(Sequences *sequences, GBytes *cached, size_t n_vocab)
{
    size_t count = sequences->count * sequences->length, size = count * sizeof(uint32_t);
    if (g_bytes_get_size(cached) != size)
        return false;
    memcpy(sequences->tokens, g_bytes_get_data(cached, NULL), size);
    for (size_t i = 0; i < count; i++)
        if (sequences->tokens[i] >= n_vocab)
            return false;
    return true;
}

/* Each sequence opens with a random token, after BOS where the model expects that. Returns how many
 * tokens that makes. */
static size_t open_sequences(Sequences *sequences, const Network *network)
{
    const GgufMetadata *metadata = network->export->metadata;
    uint64_t bos = gguf_get_count(metadata, "tokenizer.ggml.bos_token_id", UINT64_MAX);
    bool has_bos = bos < network->n_vocab && tokenizer_adds_bos(metadata);
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    for (size_t i = 0; i < sequences->count; i++) {
        uint32_t *tokens = sequences->tokens + i * sequences->length;
        tokens[0] = (uint32_t)bos;
        tokens[has_bos] = (uint32_t)(g_rand_int(random) % network->n_vocab);
    }
    return 1 + has_bos;
}

static bool write_text(Sequences *sequences, const Network *network, size_t batch,
                       const Runtime *runtime, GError **error)
{
    size_t count = sequences->count, length = sequences->length;
    Forecast forecast = generate_forecast(network, count, length, batch);
    if (!forecast_tell(&forecast, "Writing the model's own text", runtime, error))
        return false;
    progress_begin(runtime->progress, "Writing text",
                   count * (length - 1) * generate_step_work(network));
    return generate(network, sequences, open_sequences(sequences, network), batch, runtime, error);
}

static uint64_t memory_needed(const Network *network, size_t count, size_t batch)
{
    return generate_forecast(network, count, CORPUS_LENGTH, batch).memory;
}

bool generated_text_fits(const Network *network, size_t count)
{
    return memory_needed(network, count, MIN_BATCH) <= spare_memory();
}

Sequences *generated_text(const Network *network, size_t count, const Runtime *runtime,
                          GPtrArray *warnings, GError **error)
{
    size_t batch = MAX_BATCH;
    uint64_t spare = spare_memory();
    while (batch > MIN_BATCH && memory_needed(network, count, batch) > spare)
        batch /= 2;
    uint64_t needed = memory_needed(network, count, batch);
    if (needed > spare) {
        warnings_add(warnings, "self-text-too-large",
                     "%s needs %s of memory to write its own text, and this machine can spare %s; "
                     "calibrating on the built-in text instead",
                     network->export->model->path, text_bytes(needed).text, text_bytes(spare).text);
        return corpus_read(network->export, NULL, count, warnings, error);
    }

    g_autoptr(GChecksum) key =
        cache_key_new(text_short(CACHE_VERSION " %zu %s", count, isa_name(codec_isa())).text);
    if (!cache_key_add_export(key, network->export, error))
        return NULL;
    g_autofree char *path = cache_path("text", key);
    g_autoptr(Sequences) sequences = sequences_new(count, CORPUS_LENGTH);
    size_t size = count * CORPUS_LENGTH * sizeof(uint32_t);
    g_autoptr(GBytes) cached = cache_load(path, size);
    if (cached && generated_text_restore(sequences, cached, network->n_vocab))
        return g_steal_pointer(&sequences);
    if (!write_text(sequences, network, batch, runtime, error))
        return NULL;
    cache_store(path, sequences->tokens, size, MAX_CACHED, "the model's text", warnings);
    return g_steal_pointer(&sequences);
}
