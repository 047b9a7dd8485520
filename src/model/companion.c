#include "model/companion.h"

#include "base/input_limits.h"
#include "container/container.h"

#include <errno.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

bool companion_read(const char *path, GBytes **contents, GError **error)
{
    *contents = NULL;
    /* lstat, because a dangling link is a broken download and not an absent file. */
    struct stat status;
    if (lstat(path, &status) != 0 && errno == ENOENT)
        return true;
    g_autoptr(GBytes) whole = input_read_all(path, LIMIT_COMPANION_BYTES, error);
    if (!whole)
        return false;
    size_t size;
    const char *text = g_bytes_get_data(whole, &size);
    size_t skipped = g_str_has_prefix(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    if (!identify_refuse_placeholder(path, text + skipped, size - skipped, error))
        return false;
    *contents = g_bytes_new_from_bytes(whole, skipped, size - skipped);
    return true;
}

bool companion_read_json(const char *path, json_t **document, GError **error)
{
    *document = NULL;
    g_autoptr(GBytes) contents = NULL;
    if (!companion_read(path, &contents, error))
        return false;
    if (!contents)
        return true;
    g_autoptr(json_t) value = json_scan_file(path, contents, error);
    if (!value)
        return false;
    if (!json_is_object(value))
        return status_fail(error, "%s:1:1: is not a JSON object; correct it", path);
    *document = g_steal_pointer(&value);
    return true;
}
