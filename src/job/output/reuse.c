#include "job/output/reuse.h"

#include "base/path.h"
#include "job/output/other_shards.h"

#include <string.h>
#ifdef HAVE_LGETXATTR
#include <sys/xattr.h>
#endif

#define LABEL "user.quantplan.origin"

struct Reuse {
    Model *model;
    GPtrArray *headers;
    GPtrArray *parts; /* for each tensor, or NULL */
};

typedef struct {
    Digest origin;
    FileStamp stamp;
} OriginLabel;

/* Of the labelling calls, only Linux's family has lgetxattr. Elsewhere no file has a label. */
void reuse_label(int descriptor G_GNUC_UNUSED, Digest origin G_GNUC_UNUSED)
{
#ifdef HAVE_LGETXATTR
    struct stat file;
    if (fstat(descriptor, &file) != 0)
        return;
    OriginLabel label = {origin, path_stamp_written(&file)};
    fsetxattr(descriptor, LABEL, &label, sizeof label, 0);
#endif
}

static bool read_label(int descriptor G_GNUC_UNUSED, OriginLabel *label G_GNUC_UNUSED)
{
#ifdef HAVE_LGETXATTR
    return fgetxattr(descriptor, LABEL, label, sizeof *label) == sizeof *label;
#else
    return false;
#endif
}

/* NULL if the file's tensors can be copied. */
static const char *why_not_reusable(const Input *input, const Layout *layout, Digest origin)
{
    OriginLabel found;
    if (!read_label(input->descriptor, &found))
        return "lacks the extended attribute that says what it was made from, which cp -a keeps";
    OriginLabel expected = {found.origin, path_stamp_written(&input->identity)};
    if (memcmp(&found, &expected, sizeof found) != 0)
        return "has been changed since it was written";
    if (digest_equal(found.origin, origin))
        return NULL;
    return layout_refines(layout)
               ? "was made by another plan, and under this method each tensor depends on the others"
               : "was made from another source, or with another method, importance matrix, scheme, "
                 "pruning or --override-kv";
}

static bool is_alike(const StoredTensor *one, const StoredTensor *other)
{
    return one->type == other->type && shape_equal(&one->shape, &other->shape);
}

static StoredPart *find_parts(const Reuse *reuse, const PartTable *table, const FileMap *map,
                              size_t tensor)
{
    /* Two scaled types may have parts of the same names and shapes. */
    const Type *type = map->layout->tensors[tensor].type;
    const Tensor *old = model_find(reuse->model, map->layout->catalog->tensors[tensor].name);
    if (type->kind == TYPE_KIND_SCALED && (!old || old->view->stored_type != type))
        return NULL;
    g_autofree StoredPart *parts = g_new0(StoredPart, MAX_PARTS);
    for (size_t i = 0; i < file_map_part_count(map, tensor); i++) {
        const StoredTensor *wanted = file_map_part(map, tensor, i);
        const StoredPart *part = part_table_find(table, wanted->name, "", PART_APPENDS);
        if (!part || !is_alike(&part->tensor, wanted))
            return NULL;
        parts[i] = *part;
    }
    return g_steal_pointer(&parts);
}

static bool match_tensors(Reuse *reuse, const FileMap *map, GError **error)
{
    const Model *model = reuse->model;
    g_autoptr(PartTable) table = part_table_new(model->path);
    for (guint i = 0; i < model->inputs->len; i++) {
        const Input *input = model->inputs->pdata[i];
        Header *header = layout_container(map->layout)->read_header(input, error);
        if (!header)
            return false;
        g_ptr_array_add(reuse->headers, header);
        for (guint k = 0; k < header->tensors->len; k++)
            part_table_add(table, input, header_tensor(header, k));
    }
    for (size_t i = 0; i < map->layout->count; i++)
        reuse->parts->pdata[i] = find_parts(reuse, table, map, i);
    return true;
}

static bool find_tensors(Reuse *reuse, const FileMap *map, Digest origin, GPtrArray *warnings,
                         GError **error)
{
    const char *named = plan_text(map->layout->plan, OPTION_REUSE);
    g_autofree char *path =
        g_file_test(named, G_FILE_TEST_EXISTS) ? g_strdup(named) : other_shards_first(named);
    /* A model that is not there would be looked for on the hub. */
    if (!path)
        return status_fail(error, "%s: no such file or folder to reuse; check it, or drop --reuse",
                           named);
    reuse->model = model_open(path, error);
    if (!reuse->model)
        return false;
    for (guint i = 0; i < reuse->model->inputs->len; i++) {
        const Input *input = reuse->model->inputs->pdata[i];
        const char *why = why_not_reusable(input, map->layout, origin);
        if (why) {
            warnings_add(warnings, "nothing-reused", "%s: %s; so nothing is reused", input->path,
                         why);
            return true;
        }
    }
    return match_tensors(reuse, map, error);
}

Reuse *reuse_open(const FileMap *map, Digest origin, GPtrArray *warnings, GError **error)
{
    Reuse *reuse = g_new(Reuse, 1);
    *reuse = (Reuse){NULL, g_ptr_array_new_with_free_func((GDestroyNotify)header_free),
                     g_ptr_array_new_with_free_func(g_free)};
    g_ptr_array_set_size(reuse->parts, (int)map->layout->count);
    if (find_tensors(reuse, map, origin, warnings, error))
        return reuse;
    plan_prefix_error(map->layout->plan, OPTION_REUSE, error);
    reuse_free(reuse);
    return NULL;
}

void reuse_free(Reuse *reuse)
{
    if (!reuse)
        return;
    g_ptr_array_unref(reuse->parts);
    g_ptr_array_unref(reuse->headers);
    model_free(reuse->model);
    g_free(reuse);
}

const StoredPart *reuse_parts(const Reuse *reuse, size_t tensor)
{
    return reuse ? reuse->parts->pdata[tensor] : NULL;
}
