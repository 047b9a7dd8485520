#include "plan/layout/name_collisions.h"

#include <string.h>

/* No part of another tensor is named so. */
static bool is_ordinary(const char *name)
{
    return g_strcmp0(strstr(name, ".weight"), ".weight") == 0 || g_str_has_suffix(name, ".bias");
}

typedef struct {
    const ExportTensor *tensors;
    GHashTable *by_name;
    bool *suspect;
} CollisionSearch;

static void suspect_owner(const CollisionSearch *search, size_t tensor, const char *name)
{
    const ExportTensor *owner = g_hash_table_lookup(search->by_name, name);
    if (owner && owner != search->tensors + tensor)
        search->suspect[tensor] = search->suspect[owner - search->tensors] = true;
}

/* A part's tail follows its layer's name, or stands for the word "weight" in it. */
static void suspect_owners(const CollisionSearch *search, size_t tensor)
{
    const char *name = search->tensors[tensor].name;
    g_autoptr(GString) owner = g_string_new(NULL);
    suspect_owner(search, tensor, "weight");
    for (const char *mark = strpbrk(name, "._"); mark; mark = strpbrk(mark + 1, "._")) {
        g_string_append_len(g_string_truncate(owner, 0), name, mark - name);
        suspect_owner(search, tensor, owner->str);
        suspect_owner(search, tensor,
                      g_string_append(g_string_append_c(owner, *mark), "weight")->str);
    }
}

GArray *name_collisions_find(const Export *export)
{
    const ExportTensor *tensors = export->tensors;
    size_t count = export->tensor_count;
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    g_autofree bool *suspect = g_new0(bool, count);
    const CollisionSearch search = {tensors, by_name, suspect};
    for (size_t i = 0; i < count; i++) {
        suspect_owner(&search, i, tensors[i].name);
        g_hash_table_insert(by_name, (void *)tensors[i].name, (void *)&tensors[i]);
    }
    for (size_t i = 0; i < count; i++) {
        if (is_ordinary(tensors[i].name))
            continue;
        suspect[i] |= g_strcmp0(tensors[i].name, export->format->container->reserved_name) == 0;
        suspect_owners(&search, i);
    }
    GArray *found = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    for (uint32_t i = 0; i < count; i++)
        if (suspect[i])
            g_array_append_val(found, i);
    return found;
}

bool name_collisions_check(const Layout *layout, GError **error)
{
    const Catalog *catalog = layout->catalog;
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < catalog->collision_suspects->len; i++) {
        uint32_t tensor = g_array_index(catalog->collision_suspects, uint32_t, i);
        const Parts *parts = &layout->tensors[tensor].form->storage.parts;
        for (const Part *part = parts->parts; part < parts->parts + parts->count; part++) {
            char *name = part_name(catalog->tensors[tensor].name, part->tail, part->naming);
            if (!g_hash_table_add(names, name))
                return status_fail(error,
                                   "%s: the result would hold two tensors named %s; rename that "
                                   "one in the source, or --exclude the layer beside it",
                                   catalog->model->path, name);
        }
    }
    const Container *container = layout_container(layout);
    if (container->reserved_name && g_hash_table_contains(names, container->reserved_name))
        return status_fail(error, "%s: %s cannot hold a tensor named %s; rename it in the source",
                           catalog->model->path, container->name, container->reserved_name);
    return true;
}
