/* The part of a layout that is safetensors' alone: its headers' sizes and its modules. */
#include "container/safetensors/write.h"
#include "formats/awq_config.h"
#include "plan/layout/steps.h"
#include "plan/layout/vllm.h"

static void size_shard(const Layout *layout, Shard *shard)
{
    uint64_t data = 0, room = 0;
    size_t entries = 0;
    for (size_t i = shard->first; i < shard->end; i++) {
        const StorageForm *form = layout->tensors[i].form;
        data += form->storage.bytes;
        entries += form->storage.parts.count;
        room += form->header_room + form->storage.parts.count * layout->catalog->name_rooms[i];
    }
    shard->data_start = safetensors_data_start(layout->catalog->export->notes, room, entries, data);
    shard->bytes = shard->data_start + data;
}

GArray *layout_modules(const Layout *layout)
{
    const GPtrArray *others = layout->catalog->export->float_modules;
    GArray *modules = g_array_new(FALSE, FALSE, sizeof(HfModule));
    for (size_t i = 0; i < layout->count; i++) {
        const TensorStorage *storage = &layout->tensors[i].form->storage;
        HfModule module = {layout->catalog->tensors[i].module,
                           storage->type->kind == TYPE_KIND_SCALED ? &storage->scheme : NULL};
        if (module.module)
            g_array_append_val(modules, module);
    }
    for (guint i = 0; others && i < others->len; i++)
        g_array_append_vals(modules, &(HfModule){others->pdata[i], NULL}, 1);
    return modules;
}

static void check_for_clash(Layout *layout)
{
    const Export *export = layout->catalog->export;
    if (!export->one_group || !export->format->clash || layout->quantized == 0)
        return;
    g_autoptr(GArray) modules = layout_modules(layout);
    const char *clash =
        export->format->clash(export->config, &g_array_index(modules, HfModule, 0), modules->len);
    if (!clash)
        return;
    layout->engines &= ~(unsigned)ENGINE_TRANSFORMERS;
    warnings_add(layout->warnings, "transformers-will-not-load",
                 "transformers will not load the result, since %s", clash);
}

static void check_autoawq(Layout *layout)
{
    if (!(layout->engines & ENGINE_AUTOAWQ))
        return;
    g_autoptr(GArray) modules = layout_modules(layout);
    if (!awq_suits_autoawq(&g_array_index(modules, HfModule, 0), modules->len))
        layout->engines &= ~(unsigned)ENGINE_AUTOAWQ;
}

void place_in_safetensors(Layout *layout)
{
    for (guint i = 0; i < layout->shards->len; i++)
        size_shard(layout, &g_array_index(layout->shards, Shard, i));
    for (guint i = 0; i < layout->forms->len; i++) {
        const StorageForm *form = layout->forms->pdata[i];
        const TensorStorage *storage = &form->storage;
        if (form->users == 0 || storage->type->kind != TYPE_KIND_SCALED)
            continue;
        const View *view = encoder_view(&layout->catalog->tensors[form->example], storage->type);
        layout->engines &= layout->target.format->engines(&storage->scheme, &view->shape);
    }
    check_for_clash(layout);
    check_autoawq(layout);
    layout_check_vllm(layout);
}
