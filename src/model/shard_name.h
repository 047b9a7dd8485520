/* Names of the form STEM-00001-of-00003.SUFFIX, which GGUF and safetensors both give to parts. */
#pragma once

#include <glib.h>

typedef struct {
    const char *path;
    size_t stem_length; /* of all that precedes the numbers, or else the suffix */
    unsigned number;    /* from 1 */
    unsigned count;     /* 0 when the name has no numbers */
    int digits;
    const char *rest; /* from "-of-" on */
} ShardName;

/* The result points into the path. */
ShardName shard_name_parse(const char *path);

/* The path of the part with this number, as a new string. A name with no numbers is its own only
 * part. */
char *shard_name_sibling(const ShardName *name, unsigned number);

/* The file's name without folder, numbers or suffix, as a new string. */
char *shard_name_stem(const ShardName *name);
