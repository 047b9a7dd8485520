#include "nn/loader.h"

#include "base/json.h"
#include "nn/ops/ops.h"

#include <float.h>

void graph_complain(Graph *graph, const char *format, ...)
{
    if (graph->loader->problem)
        return;
    va_list arguments;
    va_start(arguments, format);
    graph->loader->problem = g_strdup_vprintf(format, arguments);
    va_end(arguments);
}

size_t hparam_count(Graph *graph, const char *key, size_t absent, size_t min, size_t max)
{
    const GgufMetadata *metadata = graph_network(graph)->export->metadata;
    uint64_t count = gguf_arch_count(metadata, key, graph->block, absent);
    if (count < min || count > max) {
        g_autofree char *full = gguf_arch_key(metadata, key);
        graph_complain(graph, "%s is %" G_GUINT64_FORMAT ", not from %zu to %zu", full, count, min,
                       max);
    }
    return CLAMP(count, min, max);
}

float hparam_real(Graph *graph, const char *key, double absent)
{
    const GgufMetadata *metadata = graph_network(graph)->export->metadata;
    double value = gguf_arch_real(metadata, key, absent);
    g_autofree char *full = gguf_arch_key(metadata, key);
    size_t blocks = gguf_get_length(metadata, full);
    g_autofree float *by_block =
        graph->block < blocks ? gguf_get_numbers(metadata, full, GGUF_F32, blocks) : NULL;
    if (by_block)
        value = by_block[graph->block];
    if (!(value >= 0 && value <= FLT_MAX))
        graph_complain(graph, "%s is %g", full, value);
    return (float)value;
}

bool hparam_flag(const Graph *graph, const char *key, bool absent)
{
    const GgufMetadata *metadata = graph_network(graph)->export->metadata;
    g_autofree char *full = gguf_arch_key(metadata, key);
    return gguf_get_bool(metadata, full, absent);
}

float hparam_multiplier(Graph *graph, const char *key, float absent)
{
    /* llama.cpp takes 0 to mean that there is none. */
    float value = arch_flag(graph, "multipliers") ? hparam_real(graph, key, 0) : 0;
    return value > 0 ? value : absent;
}

bool arch_option_is(const Graph *graph, const char *key, const char *word)
{
    return g_strcmp0(member_text(graph->loader->options, key), word) == 0;
}

bool arch_flag(const Graph *graph, const char *key)
{
    return json_is_true(json_object_get(graph->loader->options, key));
}

double arch_number(const Graph *graph, const char *key)
{
    return json_number_value(json_object_get(graph->loader->options, key));
}

static ShortText full_name(const Graph *graph, const char *name)
{
    return graph->block == NO_BLOCK ? text_short("%s", name)
                                    : text_short("blk.%zu.%s", graph->block, name);
}

const ExportTensor *graph_find(const Graph *graph, const char *name)
{
    return g_hash_table_lookup(graph->loader->unclaimed, full_name(graph, name).text);
}

void graph_ignore(Graph *graph, const char *name)
{
    g_hash_table_remove(graph->loader->unclaimed, full_name(graph, name).text);
}

const ExportTensor *graph_claim(Graph *graph, const char *name, Shape shape)
{
    const ExportTensor *tensor = graph_find(graph, name);
    if (!tensor) {
        graph_complain(graph, "%s is missing", full_name(graph, name).text);
        return NULL;
    }
    graph_ignore(graph, name);
    /* GGUF does not keep a leading dimension of 1. */
    if (shape.rank == 2 && shape.dims[0] == 1 && tensor->view->shape.rank == 1)
        shape = (Shape){1, {shape.dims[1]}};
    if (!shape_equal(&tensor->view->shape, &shape))
        graph_complain(graph, "%s is %s where its settings call for %s", tensor->name,
                       shape_text(&tensor->view->shape).text, shape_text(&shape).text);
    return tensor;
}

Parameter graph_claim_module(Graph *graph, const char *module, Shape shape)
{
    Parameter parameter = {.weight =
                               graph_claim(graph, text_short("%s.weight", module).text, shape)};
    ShortText bias = text_short("%s.bias", module);
    if (graph_find(graph, bias.text))
        parameter.bias = graph_claim(graph, bias.text, (Shape){1, {shape.dims[0]}});
    return parameter;
}

void graph_share(Graph *graph, const char *name, size_t block, Node *node)
{
    Network *network = graph->loader->network;
    g_ptr_array_add(graph->loader->slot_names, g_strdup_printf("%s.%zu", name, block));
    network->slots = g_renew(Slot, network->slots, network->slot_count + 1);
    network->slots[network->slot_count] = (Slot){node->width, .constant = graph->block == NO_BLOCK};
    graph_keep(graph, node, (int)network->slot_count++);
}

Node *graph_shared(Graph *graph, const char *name, size_t block)
{
    guint slot = SLOT_RESIDUAL;
    if (!g_ptr_array_find_with_equal_func(
            graph->loader->slot_names, text_short("%s.%zu", name, block).text, g_str_equal, &slot))
        graph_complain(graph, "block %zu cannot share the %s of block %zu", graph->block, name,
                       block);
    /* A second node for the slot would overwrite the first one's gradient. */
    for (size_t i = 0; slot != SLOT_RESIDUAL && i < graph->node_count; i++)
        if (graph->nodes[i]->slot == (int)slot)
            return graph->nodes[i];
    return op_input(graph, (int)slot, graph_network(graph)->slots[slot].width);
}
