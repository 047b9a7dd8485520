#include "export/gguf/tensor_scales.h"

#include "base/embedded.h"
#include "base/json.h"
#include "export/gguf/tensor_table.h"
#include "model/side_scales.h"

#include <string.h>

typedef struct {
    const json_t *applied, *after_bias;
    uint64_t blocks; /* but those of a multi-token head, which llama.cpp may not load */
    bool has_head;   /* such a head shares the output layer */
    GHashTable *names;
} ScaleRules;

static uint64_t count_of(const Export *export, const char *architecture, const char *setting)
{
    g_autofree char *key = g_strconcat(architecture, ".", setting, NULL);
    return gguf_get_count(export->metadata, key, 0);
}

static bool has_sibling(const ScaleRules *rules, const char *weight, const char *tail)
{
    g_autofree char *name = part_name(weight, tail, PART_REPLACES_WEIGHT);
    return g_hash_table_contains(rules->names, name);
}

static bool takes_scale(const ScaleRules *rules, const char *name)
{
    uint64_t block = 0;
    const char *rest = gguf_split_block_name(name, &block);
    if (rest ? block >= rules->blocks : rules->has_head)
        return false;
    const char *start = rest ? rest + 1 : name, *dot = strchr(start, '.');
    if (g_strcmp0(dot, ".weight") != 0)
        return false;
    g_autofree char *role = g_strndup(start, (size_t)(dot - start));
    return list_has_text(rules->applied, role) && !has_sibling(rules, name, "scale") &&
           !(list_has_text(rules->after_bias, role) && has_sibling(rules, name, "bias"));
}

void tensor_scales_mark(Export *export)
{
    g_autofree char *architecture = gguf_get_string(export->metadata, "general.architecture");
    if (!architecture)
        return;
    g_autoptr(json_t) table = embedded_json("tensor_scales.json");
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < export->tensor_count; i++)
        g_hash_table_add(names, (char *)export->tensors[i].name);
    uint64_t blocks = count_of(export, architecture, "block_count");
    uint64_t in_head = MIN(blocks, count_of(export, architecture, "nextn_predict_layers"));
    ScaleRules rules = {json_object_get(json_object_get(table, "applied"), architecture),
                        json_object_get(table, "after_bias"), blocks - in_head, in_head > 0, names};
    for (size_t i = 0; i < export->tensor_count; i++)
        export->tensors[i].takes_scale = takes_scale(&rules, export->tensors[i].name);
}

static void add_side(Export *export, ExportTensor weight, SideScaleKind side, const View *view)
{
    Part part = side_part(side, &weight.view->shape);
    char *source = export_keep(export, part_name(weight.source_name, part.tail, part.naming));
    char *name = export_keep(export, part_name(weight.name, part.tail, part.naming));
    export_add_tensor(export, (ExportTensor){.source_name = source, .name = name, .view = view});
}

void tensor_scales_separate(Export *export)
{
    size_t count = export->tensor_count;
    for (size_t i = 0; i < count; i++) {
        const SideScales *stored = side_scales_of(export->tensors[i].view);
        if (!stored)
            continue;
        export->tensors[i].view = stored->blocks;
        for (SideScaleKind side = 0; side < SIDE_COUNT; side++)
            if (stored->sides[side])
                add_side(export, export->tensors[i], side, stored->sides[side]);
    }
    if (export->tensor_count > count)
        tensor_table_finish(export, NULL);
}
