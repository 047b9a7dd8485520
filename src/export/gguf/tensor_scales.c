#include "export/gguf/tensor_scales.h"

#include "base/embedded.h"
#include "base/json.h"
#include "export/gguf/tensor_table.h"
#include "model/side_scales.h"

#include <string.h>

static bool has_sibling(GHashTable *names, const char *weight, const char *tail)
{
    g_autofree char *name = part_name(weight, tail, PART_REPLACES_WEIGHT);
    return g_hash_table_contains(names, name);
}

void tensor_scales_mark(Export *export)
{
    g_autofree char *architecture = gguf_get_string(export->metadata, "general.architecture");
    g_autoptr(json_t) table = embedded_json("tensor_scales.json");
    const json_t *applied = json_object_get(json_object_get(table, "applied"), architecture);
    const json_t *after_bias = json_object_get(table, "after_bias");
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < export->tensor_count; i++)
        g_hash_table_add(names, (char *)export->tensors[i].name);

    /* An MTP head gets no scales, since llama.cpp may not load it. Nor does the output layer then,
     * which the head shares. */
    uint64_t blocks = gguf_arch_count(export->metadata, "block_count", 0, 0);
    uint64_t mtp_blocks = gguf_arch_count(export->metadata, "nextn_predict_layers", 0, 0);
    mtp_blocks = MIN(mtp_blocks, blocks);

    for (size_t i = 0; i < export->tensor_count; i++) {
        const char *name = export->tensors[i].name;
        uint64_t block = 0;
        const char *rest = gguf_split_block_name(name, &block);
        bool serves_mtp = rest ? block >= blocks - mtp_blocks : mtp_blocks > 0;
        const char *start = rest ? rest + 1 : name;
        const char *dot = strchr(start, '.');
        if (serves_mtp || g_strcmp0(dot, ".weight") != 0)
            continue;
        g_autofree char *role = g_strndup(start, (size_t)(dot - start));
        export->tensors[i].takes_scale =
            list_has_text(applied, role) && !has_sibling(names, name, "scale") &&
            !(list_has_text(after_bias, role) && has_sibling(names, name, "bias"));
    }
}

void tensor_scales_separate(Export *export)
{
    size_t count = export->tensor_count;
    for (size_t i = 0; i < count; i++) {
        const SideScales *stored = side_scales_of(export->tensors[i].view);
        if (!stored)
            continue;
        export->tensors[i].view = stored->blocks;
        for (SideScaleKind side = 0; side < SIDE_COUNT && stored->sides[side]; side++) {
            const ExportTensor *weight = &export->tensors[i];
            Part part = side_part(side, &weight->view->shape);
            export_add_tensor(
                export,
                (ExportTensor){
                    .source_name =
                        export_keep(export, part_name(weight->source_name, part.tail, part.naming)),
                    .name = export_keep(export, part_name(weight->name, part.tail, part.naming)),
                    .view = stored->sides[side]});
        }
    }
    if (export->tensor_count > count)
        tensor_table_finish(export, NULL);
}
