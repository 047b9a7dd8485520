/* The safetensors row of the table of containers, and how its header is sized and written.
 *
 * A layout must know a header's size without building it, so these functions count room that is
 * always enough, and the header is padded to it with spaces. */
#include "container/safetensors/write.h"

#include "base/integers.h"
#include "base/json_scan.h"
#include "container/container.h"
#include "container/safetensors/read.h"

#include <inttypes.h>
#include <string.h>

#define NOTES_KEY "\"" SAFETENSORS_NOTES "\":"
#define EMPTY_ENTRY "\"\":{\"dtype\":\"\",\"shape\":[],\"data_offsets\":[,]},"

enum { ALIGNMENT = 8, LONGEST_ESCAPE = 6, NOTES_STYLE = JSON_COMPACT | JSON_SORT_KEYS };

static size_t digits_of(uint64_t number)
{
    size_t digits = 1;
    while (number /= 10)
        digits++;
    return digits;
}

static size_t name_bytes(const char *name)
{
    size_t room = 0;
    for (const char *at = name; *at; at++)
        room += (unsigned char)*at < ' ' || *at == '"' || *at == '\\' ? LONGEST_ESCAPE : 1;
    return room;
}

static size_t entry_bytes(const Part *part)
{
    size_t room = strlen(EMPTY_ENTRY) + strlen(part->tail) + strlen(part->type->name);
    for (unsigned i = 0; i < part->shape.rank; i++)
        room += digits_of(part->shape.dims[i]) + (i > 0);
    return room;
}

static uint64_t data_start(HeaderMetadata metadata, HeaderTotals totals)
{
    uint64_t offsets = 2 * totals.entries * digits_of(totals.data_bytes);
    uint64_t room = sizeof(uint64_t) + strlen("{}") + totals.entry_bytes + offsets;
    if (metadata.notes)
        room += strlen(NOTES_KEY) + json_dumpb(metadata.notes, NULL, 0, NOTES_STYLE);
    return round_up(room, ALIGNMENT);
}

static unsigned alignment_of(const Type *type)
{
    return type->block_length == 1 ? type->block_bytes : 1;
}

/* Wide types go first, so that all are aligned. */
static void place(StoredTensor *tensors, size_t count, uint64_t start)
{
    for (unsigned alignment = ALIGNMENT; alignment > 0; alignment /= 2) {
        for (StoredTensor *tensor = tensors; tensor < tensors + count; tensor++) {
            if (alignment_of(tensor->type) != alignment)
                continue;
            tensor->offset = start;
            start += stored_tensor_bytes(tensor);
        }
    }
}

static int append_text(const char *text, size_t size, void *out)
{
    g_string_append_len(out, text, (gssize)size);
    return 0;
}

void safetensors_append_name(GString *out, const char *name)
{
    g_autoptr(json_t) string = json_string(name);
    json_dump_callback(string, append_text, out, JSON_ENCODE_ANY);
}

static void append_entry(GString *out, const StoredTensor *tensor, uint64_t start)
{
    safetensors_append_name(out, tensor->name);
    g_string_append_printf(out, ":{\"dtype\":\"%s\",\"shape\":[", tensor->type->name);
    for (unsigned i = 0; i < tensor->shape.rank; i++)
        g_string_append_printf(out, "%s%" PRIu64, i ? "," : "", tensor->shape.dims[i]);
    uint64_t begin = tensor->offset - start;
    g_string_append_printf(out, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", begin,
                           begin + stored_tensor_bytes(tensor));
}

static GBytes *write_header(HeaderMetadata metadata, StoredTensor *tensors, size_t count,
                            uint64_t start)
{
    const json_t *notes = metadata.notes;
    place(tensors, count, start);
    uint64_t length = start - sizeof length;
    GString *out = g_string_append_c(g_string_new_len((const char *)&length, sizeof length), '{');
    if (notes)
        json_dump_callback(notes, append_text, g_string_append(out, NOTES_KEY), NOTES_STYLE);
    for (size_t i = 0; i < count; i++)
        append_entry(g_string_append(out, notes || i > 0 ? "," : ""), &tensors[i], start);
    g_string_append_c(out, '}');
    g_assert(out->len <= start);
    while (out->len < start)
        g_string_append_c(out, ' ');
    return g_string_free_to_bytes(out);
}

static bool holds(const Type *type)
{
    return type->in_safetensors;
}

/* Safetensors has no magic number: eight bytes that are not text precede a JSON object. */
static bool recognises(const char *start, size_t size)
{
    return size > 8 && !g_utf8_validate_len(start, 8, NULL) &&
           (start[8] == '{' || g_ascii_isspace(start[8]));
}

static char *shard_path(const char *folder, const char *numbers)
{
    g_autofree char *name = g_strconcat("model", numbers, ".safetensors", NULL);
    return g_build_filename(folder, name, NULL);
}

const Container container_safetensors = {
    .name = "safetensors",
    .suffix = ".safetensors",
    .reserved_name = SAFETENSORS_NOTES,
    .padding = 1,
    .holds = holds,
    .recognises = recognises,
    .read_header = safetensors_read,
    .name_bytes = name_bytes,
    .entry_bytes = entry_bytes,
    .data_start = data_start,
    .write_header = write_header,
    .shard_path = shard_path,
};
