/* Opens a GGUF model, from its one file or from any of its parts. */
#include "base/input_limits.h"
#include "hub/repository.h"
#include "model/shard_name.h"
#include "model/source/source.h"

#include <inttypes.h>

/* The keys that every part of a split model has. */
typedef struct {
    uint64_t index; /* from 0 */
    uint64_t count;
    uint64_t tensor_count;
} GgufSplit;

static GgufSplit take_split_keys(GgufMetadata *metadata)
{
    GgufSplit split = {gguf_get_count(metadata, "split.no", 0),
                       gguf_get_count(metadata, "split.count", 1),
                       gguf_get_count(metadata, "split.tensors.count", 0)};
    gguf_remove(metadata, "split.no");
    gguf_remove(metadata, "split.count");
    gguf_remove(metadata, "split.tensors.count");
    return split;
}

/* Adds a part's tensors. The first part's metadata becomes the model's. */
static bool add_part(Model *model, Header *part, bool first, GError **error)
{
    if (first)
        model->metadata = g_steal_pointer(&part->metadata);
    for (size_t i = 0; i < part->tensors->len; i++) {
        const StoredTensor *tensor = header_tensor(part, i);
        model_add_tensor(model, tensor->name, view_new_stored(part->input, tensor));
        if (!header_check_limit(part->input, "tensors, with the files before it",
                                model->tensor_count, LIMIT_TENSORS, error))
            return false;
    }
    return true;
}

static bool add_sibling(Model *model, const ShardName *name, unsigned number,
                        const GgufSplit *whole, GError **error)
{
    g_autofree char *path = shard_name_sibling(name, number);
    if (!hub_exists(model->hub, path))
        return status_fail(error, "%s: part %u of %u is missing; download it into the same folder",
                           path, number, name->count);
    g_autoptr(Header) part = source_read_header(model, path, container_named("GGUF"), error);
    if (!part)
        return false;
    GgufSplit split = take_split_keys(part->metadata);
    if (split.index + 1 != number || split.count != whole->count ||
        split.tensor_count != whole->tensor_count)
        return status_fail(error,
                           "%s: is part %" PRIu64 " of %" PRIu64 " of a model with %" PRIu64
                           " tensors, where %s needs part %u of %u with %" PRIu64
                           "; use parts that were written together",
                           path, split.index + 1, split.count, split.tensor_count, name->path,
                           number, name->count, whole->tensor_count);
    return add_part(model, part, number == 1, error);
}

static bool add_all_parts(Model *model, Header *named, const ShardName *name, GError **error)
{
    GgufSplit split = take_split_keys(named->metadata);
    if (split.count <= 1)
        return add_part(model, named, true, error);
    if (name->count != split.count || name->number != split.index + 1)
        return status_fail(error,
                           "%s: is part %" PRIu64 " of %" PRIu64 ", and the others are found by "
                           "name; rename it to end in -%05" PRIu64 "-of-%05" PRIu64 ".gguf",
                           name->path, split.index + 1, split.count, split.index + 1, split.count);
    if (!source_check_file_count(model, name->count, error))
        return false;
    for (unsigned number = 1; number <= name->count; number++) {
        bool added = number == name->number ? add_part(model, named, number == 1, error)
                                            : add_sibling(model, name, number, &split, error);
        if (!added)
            return false;
    }
    if (model->tensor_count != split.tensor_count)
        return status_fail(error,
                           "%s: its parts hold %zu tensors, where it counts %" PRIu64
                           "; use parts that were written together",
                           name->path, model->tensor_count, split.tensor_count);
    return true;
}

/* A key's text as a new string of valid UTF-8; NULL if it is missing or empty. */
static char *text_of(const Model *model, const char *key)
{
    g_autofree char *value = gguf_get_string(model->metadata, key);
    return value && *value ? g_utf8_make_valid(value, -1) : NULL;
}

bool source_open_gguf(Model *model, const char *path, GError **error)
{
    ShardName name = shard_name_parse(path);
    g_autoptr(Header) named = source_read_header(model, path, container_named("GGUF"), error);
    if (!named || !add_all_parts(model, named, &name, error))
        return false;
    model->architecture = text_of(model, "general.architecture");
    model->name = text_of(model, "general.name");
    if (!model->name) {
        g_autofree char *stem = shard_name_stem(&name);
        model->name = g_utf8_make_valid(stem, -1);
    }

    return true;
}
