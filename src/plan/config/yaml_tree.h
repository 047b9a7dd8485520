/* A YAML file as a tree, with aliases and merge keys resolved. Every form of configuration is read
 * through here, so all of them have the same limits, and mistakes that read FILE:LINE:COLUMN. */
#pragma once

#include "base/status.h"

typedef enum {
    NODE_NULL,
    NODE_TEXT, /* numbers and booleans too, quoted or not */
    NODE_LIST,
    NODE_MAP,
    NODE_OTHER /* has a program's own tag, or holds a NUL */
} YamlKind;

typedef struct YamlNode YamlNode;

typedef struct {
    const YamlNode *key; /* NULL in a list */
    const YamlNode *value;
    bool merged; /* came through <<, and so stands before the mapping's own */
} YamlEntry;

struct YamlNode {
    YamlKind kind;
    const char *path;
    size_t line, column; /* from 1 */
    char *text;          /* "" for a list or a mapping */
    GArray *entries;     /* of YamlEntry; NULL for a scalar */
    size_t extent;       /* in bytes, with aliases written out */
    bool reused;         /* an alias stands for it, so its key may be there only to hold it */
};

typedef struct {
    const YamlNode *root; /* NODE_NULL in an empty file */
    GPtrArray *nodes;
} YamlTree;

/* `path` must outlive the result. */
YamlTree *yaml_tree_read(const char *path, GError **error);
void yaml_tree_free(YamlTree *document);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YamlTree, yaml_tree_free)

/* Whether the file is YAML as far as one of these keys, whatever mistakes follow. */
bool yaml_tree_has_key(const char *path, const char *const *keys);

static inline size_t node_count(const YamlNode *node)
{
    return node && node->entries ? node->entries->len : 0;
}

static inline const YamlEntry *node_entry(const YamlNode *node, size_t index)
{
    return &g_array_index(node->entries, YamlEntry, index);
}

/* Keys match in any case, with '-' or '_'. Each returns NULL if `map` is NULL, is no mapping or
 * lacks the key; node_get also if the value is null. */
const YamlEntry *node_find(const YamlNode *map, const char *key);
const YamlNode *node_get(const YamlNode *map, const char *key);

static inline bool node_is(const YamlNode *node, YamlKind kind)
{
    return node && node->kind == kind;
}

/* FILE:LINE:COLUMN, as a new string. */
char *node_place(const YamlNode *node);

/* Sets an error that starts with the node's place, and is false. */
#define node_fail(...) (node_set_error(__VA_ARGS__), status_false())
void node_set_error(const YamlNode *node, GError **error, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
