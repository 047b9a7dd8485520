/* Usage: logits [--drafts] MODEL LENGTH THREADS OUTPUT TOKEN...
 *
 * Writes the runtime's logits after each token, as float32, for sequences of LENGTH tokens. Only
 * the first sequence stays in memory, and the vocabulary is taken in slabs.
 *
 * MODEL may be a manifest. It then stands for what its method hands to the encoders.
 *
 * With --drafts, MODEL is a GGUF, and the logits are its multi-token head's. */
#include "nn/logits.h"
#include "encode/quantized_model.h"
#include "job/method_run.h"
#include "nn/forward.h"
#include "plan/config/manifest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLAB = 100, FIRST_TOKEN = 5 };

static Activations *run_with_head(const Network *network, const Sequences *sequences,
                                  const Runtime *runtime, GError **error)
{
    g_auto(ModelRun) run = {0};
    g_assert(network->has_head);
    if (!model_run_start(&run, network, sequences, NULL, PASS_FORWARD, runtime, error))
        return NULL;
    const Graph *ends[] = {&network->final_norm, &network->blocks[network->block_count],
                           &network->head_norm};
    for (size_t i = 0; i < network->block_count + G_N_ELEMENTS(ends); i++) {
        const Graph *graph =
            i < network->block_count ? &network->blocks[i] : ends[i - network->block_count];
        if (!block_read(&run.block, graph, runtime, error) || !forward_block(&run, NULL, error))
            return NULL;
    }
    return g_steal_pointer(&run.state->slots[network->final_norm.output->slot]);
}

static bool write_logits(const Network *network, const Sequences *sequences, const Runtime *runtime,
                         bool drafts, const char *path, GError **error)
{
    size_t tokens = sequences->count * sequences->length, vocabulary = network->n_vocab;
    g_autoptr(Activations) finished =
        (drafts ? run_with_head : forward_run)(network, sequences, runtime, error);
    g_autofree float *hidden = g_new(float, tokens * network->n_embd);
    g_autofree float *some = g_new(float, tokens *SLAB);
    g_autofree float *all = g_new(float, tokens *vocabulary);
    if (!finished || !activations_read(finished, 0, sequences->count, hidden, error))
        return false;
    g_auto(Weights) slab = {0};
    for (size_t first = 0; first < vocabulary; first += SLAB) {
        size_t rows = MIN(SLAB, vocabulary - first);
        if (!weights_read_rows(&slab, network->output, first, rows, runtime, error) ||
            !logits_compute(network, &slab, hidden, tokens, some, runtime, error))
            return false;
        for (size_t token = 0; token < tokens; token++)
            memcpy(all + token * vocabulary + first, some + token * rows, rows * sizeof *all);
    }
    return g_file_set_contents(path, (char *)all, (gssize)(tokens * vocabulary * sizeof *all),
                               error);
}

typedef struct {
    Catalog *catalog;
    Layout *layout;
    MethodRun method_run;
} Planned;

static void planned_clear(Planned *planned)
{
    method_run_clear(&planned->method_run);
    layout_free(planned->layout);
    catalog_free(planned->catalog);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Planned, planned_clear)

/* Float tensors get their planned types, and the quantized ones F32. */
static Model *open_unrounded(Planned *planned, const char *path, GError **error)
{
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_autoptr(Plan) plan = manifest_read(path, warnings, error);
    planned->catalog = plan ? catalog_open(plan, NULL, error) : NULL;
    if (!planned->catalog)
        return NULL;
    planned->layout = layout_new(planned->catalog, plan, NULL, NULL, NULL, error);
    if (!planned->layout)
        return NULL;
    const Layout *layout = planned->layout;
    Job job = {.threads = 1, .progress = &(Progress){0}, .warnings = warnings};
    if (!method_run_start(&planned->method_run, &job, layout, error))
        return NULL;
    g_autofree const Type **types = g_new(const Type *, layout->count);
    for (size_t i = 0; i < layout->count; i++)
        types[i] = type_is_quantized(layout->tensors[i].type) ? type_get(TYPE_F32)
                                                              : layout->tensors[i].type;
    return quantized_model_new(planned->method_run.encoder, types, path, error);
}

int main(int count, char **words)
{
    bool drafts = count > 1 && strcmp(words[1], "--drafts") == 0;
    count -= drafts;
    words += drafts;
    if (count <= FIRST_TOKEN)
        return 2;
    size_t length = strtoul(words[2], NULL, 10);
    g_autoptr(Sequences) sequences = sequences_new((count - FIRST_TOKEN) / length, length);
    for (size_t i = 0; i < sequences->count * length; i++)
        sequences->tokens[i] = (uint32_t)strtoul(words[FIRST_TOKEN + i], NULL, 10);

    g_autoptr(GError) error = NULL;
    g_auto(Planned) planned = {0};
    g_autoptr(Model) model = manifest_is(words[1]) ? open_unrounded(&planned, words[1], &error)
                                                   : model_open(words[1], &error);
    g_autoptr(Export) export = model ? export_gguf_to_run(model, &error) : NULL;
    g_autoptr(Network) network = export ? network_new(export, &error) : NULL;
    if (network) {
        Progress progress = {0};
        Runtime runtime = runtime_default((unsigned)strtoul(words[3], NULL, 10), &progress);
        runtime.float32 = true;
        runtime.batch = 2;
        runtime.memory = length * network->n_embd * sizeof(float);
        if (write_logits(network, sequences, &runtime, drafts, words[4], &error))
            return 0;
    }
    fprintf(stderr, "%s\n", error->message);
    return 1;
}
