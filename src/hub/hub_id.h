/* The names by which a model on the Hugging Face hub is known:
 *
 *     owner/name[@REVISION]
 *     hf://owner/name[@REVISION][/PATH]
 *     https://huggingface.co/owner/name[/tree|blob|resolve/REVISION[/PATH]]
 */
#pragma once

#include "base/status.h"

/* Whether `text` is written as a hub name. A path that exists here never is. */
bool hub_is_id(const char *text);

typedef struct {
    char *repository; /* owner/name */
    char *revision;   /* a branch, tag or commit; "main" when unstated */
    char *path;       /* of a file or folder in the repository; "" for all of it */
    bool bare;        /* had no scheme, so it may be a mistyped path instead */
} HubId;

HubId *hub_id_parse(const char *text, GError **error);
void hub_id_free(HubId *id);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HubId, hub_id_free)

/* Whether `path` stays under any folder that it is joined to. */
bool hub_path_is_safe(const char *path);

/* Whether `text` is exactly so many lower-case hexadecimal digits. */
bool hub_is_hex(const char *text, size_t digits);
#define HUB_COMMIT_DIGITS 40
