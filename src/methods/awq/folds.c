#include "methods/awq/folds.h"

#include "methods/awq/rounder.h"
#include "model/architecture.h"

static const char *const tap_names[] = {
    [TAP_QKV] = "attention",         [TAP_ATTENTION_OUTPUT] = "attention_output",
    [TAP_UP] = "feed_forward",       [TAP_DOWN] = "feed_forward_output",
    [TAP_INPUT_GATE] = "own_inputs", [TAP_INPUT_PROJECTION] = "own_inputs_output"};

static void find_users(AwqFold *fold, const Refinement *refinement, size_t block, Tap tap)
{
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++) {
        const ExportTensor *weight = refinement->network->blocks[block].modules[kind].weight;
        if (!weight || module_tap(kind) != tap)
            continue;
        size_t tensor = refinement_place(refinement, weight);
        fold->columns = weight->view->columns;
        fold->users[fold->user_count].kind = kind;
        fold->users[fold->user_count++].tensor = tensor;
        fold->rounded |= refinement_is_rounded(refinement, tensor);
    }
}

static const NetworkModule *module_named(const Network *network, size_t block, const char *name)
{
    ShortText wanted = text_short("blk.%zu.%s.weight", block, name);
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++) {
        const NetworkModule *module = &network->blocks[block].modules[kind];
        if (module->weight && g_str_equal(module->weight->name, wanted.text))
            return module;
    }
    return NULL;
}

/* The layout must hold it as the network does, but for the order of rows. */
static bool can_change(const Refinement *refinement, const ExportTensor *tensor)
{
    size_t place = refinement_place(refinement, tensor);
    return place != NO_TENSOR && !refinement_is_copied(refinement, place) &&
           shape_equal(&refinement->export.tensors[place].view->shape, &tensor->view->shape);
}

/* Rows that share a scale would lose by being divided unequally. */
static bool can_divide(const Refinement *refinement, const NetworkModule *module)
{
    if (!can_change(refinement, module->weight) ||
        (module->bias && !can_change(refinement, module->bias)))
        return false;
    const TensorStorage *storage =
        refinement_storage(refinement, refinement_place(refinement, module->weight));
    return rounder_unit(storage, module->weight->view->columns) > 0;
}

static float norm_offset(const Refinement *refinement, const json_t *description, const char *name)
{
    const json_t *rule = json_object_get(json_object_get(description, "tensors"),
                                         text_short("blk.N.%s.weight", name).text);
    bool adds_one = !format_is(refinement->export.format, FORMAT_GGUF) &&
                    g_strcmp0(member_text(rule, "transform"), "add_one") == 0;
    return adds_one ? 1 : 0;
}

static void find_maker(AwqFold *fold, const Refinement *refinement, const json_t *description,
                       size_t block, Tap tap)
{
    const Network *network = refinement->network;
    const json_t *names = json_object_get(json_object_get(description, "folds"), tap_names[tap]);
    const NetworkModule *maker = NULL;
    const char *name = NULL;
    for (size_t i = 0; !maker && i < json_array_size(names); i++)
        maker = module_named(network, block, name = json_string_value(json_array_get(names, i)));
    /* A mixture would see the scales, and not be compensated. */
    bool feeds_experts = tap == TAP_UP && network->blocks[block].modules[MODULE_ROUTER].weight;
    if (!maker || feeds_experts || !can_divide(refinement, maker))
        return;
    for (size_t i = 0; i < fold->user_count; i++)
        if (!can_change(refinement, network->blocks[block].modules[fold->users[i].kind].weight))
            return;

    fold->scaled = true;
    fold->maker = refinement_place(refinement, maker->weight);
    fold->maker_bias = refinement_place(refinement, maker->bias);
    const BlockShape *shape = &network->blocks[block].shape;
    fold->head_width = shape->head_width;
    /* A recurrent block's heads have one norm. */
    fold->sharers = tap != TAP_ATTENTION_OUTPUT ? 1
                    : shape->recurrent          ? shape->heads
                                                : shape->heads / shape->kv_heads;
    fold->channels = fold->columns / fold->sharers;
    fold->maker_is_norm = maker->weight->view->shape.rank == 1;
    fold->norm_offset = norm_offset(refinement, description, name);
}

AwqFold *folds_find(const Refinement *refinement)
{
    const Network *network = refinement->network;
    g_autofree char *name = gguf_get_string(network->export->metadata, "general.architecture");
    g_autoptr(GString) others = g_string_new(NULL);
    g_autoptr(json_t) description = architecture_describe(name, others);
    AwqFold *folds = g_new0(AwqFold, network->block_count * FOLDS_IN_BLOCK);
    for (size_t block = 0; block < network->block_count; block++) {
        for (Tap tap = TAP_QKV; tap < TAP_OUTPUT; tap++) {
            AwqFold *fold = &folds[block * FOLDS_IN_BLOCK + tap - TAP_QKV];
            find_users(fold, refinement, block, tap);
            if (fold->rounded)
                find_maker(fold, refinement, description, block, tap);
        }
    }
    return folds;
}
