/* Takes the paths of this or another machine out of the settings and metadata that an output
 * inherits. They tell strangers of the user's name and projects, and lead nowhere on their disks.
 */
#pragma once

#include "container/gguf/metadata.h"

#include <jansson.h>

/* Removes the members that only record where a file lay, such as _name_or_path, and cuts other
 * paths down to their last name, also in JSON that a string holds. Tokens, templates and prompts
 * stay as they are. Returns whether anything changed. Takes NULL. */
bool local_paths_strip_json(json_t *object);

/* Cuts the paths in all strings but the tokenizer's down to their last name. */
void local_paths_strip_gguf(GgufMetadata *metadata);

/* What follows a path's last slash or backslash, as a new string. */
char *local_paths_last_name(const char *path);
