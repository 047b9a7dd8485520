/* The part of a layout that cuts it into safetensors files. */
#include "format/safetensors_write.h"
#include "plan/layout_steps.h"

static uint64_t most_in_a_shard(const Layout *layout)
{
    const char *stated = plan_text(layout->plan, OPTION_SPLIT_SIZE);
    uint64_t bytes = UINT64_MAX;
    if (!layout->one_file)
        text_parse_bytes(stated ? stated : USUAL_SPLIT_SIZE, &bytes);
    return bytes;
}

/* A layer's parts stay together, and one that passes the limit has a shard to itself. */
static Shard fill_shard(const Layout *layout, size_t first, uint64_t most)
{
    uint64_t data = 0, room = 0;
    size_t entries = 0, end = first;
    for (; end < layout->count && (data == 0 || data + layout->tensors[end].bytes <= most); end++) {
        const Form *form = layout->tensors[end].form;
        data += form->storage.bytes;
        entries += form->storage.parts.count;
        room += form->header_room + form->storage.parts.count * layout->catalog->name_rooms[end];
    }
    uint64_t start = safetensors_data_start(layout->catalog->export->notes, room, entries, data);
    return (Shard){first, end, start, start + data};
}

GArray *layout_modules(const Layout *layout)
{
    const GPtrArray *others = layout->catalog->export->float_modules;
    GArray *modules = g_array_new(FALSE, FALSE, sizeof(Module));
    for (size_t i = 0; i < layout->count; i++) {
        const Storage *storage = &layout->tensors[i].form->storage;
        Module module = {layout->catalog->tensors[i].module,
                         storage->type->kind == TYPE_KIND_SCALED ? &storage->coding : NULL};
        if (module.module)
            g_array_append_val(modules, module);
    }
    for (guint i = 0; others && i < others->len; i++)
        g_array_append_vals(modules, &(Module){others->pdata[i], NULL}, 1);
    return modules;
}

static void check_for_clash(Layout *layout)
{
    const Export *export = layout->catalog->export;
    if (!export->one_group || !export->format->clash || layout->quantized == 0)
        return;
    g_autoptr(GArray) modules = layout_modules(layout);
    const char *clash =
        export->format->clash(export->config, &g_array_index(modules, Module, 0), modules->len);
    if (!clash)
        return;
    layout->readers &= ~(unsigned)READER_TRANSFORMERS;
    warnings_add(layout->warnings, "transformers will not load the result, since %s", clash);
}

void place_in_safetensors(Layout *layout)
{
    uint64_t most = most_in_a_shard(layout);
    for (Shard shard = {0}; shard.end < layout->count;) {
        shard = fill_shard(layout, shard.end, most);
        g_array_append_val(layout->shards, shard);
    }
    for (guint i = 0; i < layout->forms->len; i++) {
        const Form *form = layout->forms->pdata[i];
        const Storage *storage = &form->storage;
        if (form->users == 0 || storage->type->kind != TYPE_KIND_SCALED)
            continue;
        const View *view = encoder_view(&layout->catalog->tensors[form->example], storage->type);
        layout->readers &= layout->target.format->readers(&storage->coding, &view->shape);
    }
    check_for_clash(layout);
}
