#include "container/gguf/metadata.h"

#include "base/text.h"
#include "container/gguf/put.h"

#include <inttypes.h>
#include <string.h>

static const struct {
    const char *name;
    size_t width;
    bool is_integer;
    bool is_signed;
} value_types[] = {
    [GGUF_U8] = {"u8", 1, true, false},        [GGUF_I8] = {"i8", 1, true, true},
    [GGUF_U16] = {"u16", 2, true, false},      [GGUF_I16] = {"i16", 2, true, true},
    [GGUF_U32] = {"u32", 4, true, false},      [GGUF_I32] = {"i32", 4, true, true},
    [GGUF_U64] = {"u64", 8, true, false},      [GGUF_I64] = {"i64", 8, true, true},
    [GGUF_F32] = {"f32", 4, false, true},      [GGUF_F64] = {"f64", 8, false, true},
    [GGUF_BOOL] = {"bool", 1, false, false},   [GGUF_STRING] = {"string", 0, false, false},
    [GGUF_ARRAY] = {"array", 0, false, false},
};

size_t gguf_value_width(GgufValueType type)
{
    return value_types[type].width;
}

static void field_free(void *data)
{
    GgufField *field = data;
    g_free(field->key);
    g_bytes_unref(field->value);
    g_free(field);
}

GgufMetadata *gguf_metadata_new(void)
{
    GgufMetadata *metadata = g_new(GgufMetadata, 1);
    metadata->fields = g_ptr_array_new_with_free_func(field_free);
    return metadata;
}

GgufMetadata *gguf_metadata_copy(const GgufMetadata *metadata)
{
    GgufMetadata *copy = gguf_metadata_new();
    for (size_t i = 0; i < metadata->fields->len; i++) {
        const GgufField *field = metadata->fields->pdata[i];
        gguf_append(copy, field->key, field->type, g_bytes_ref(field->value));
    }
    return copy;
}

void gguf_metadata_free(GgufMetadata *metadata)
{
    if (!metadata)
        return;
    g_ptr_array_unref(metadata->fields);
    g_free(metadata);
}

static GgufField *find_field(const GgufMetadata *metadata, const char *key)
{
    for (size_t i = 0; i < metadata->fields->len; i++) {
        GgufField *field = metadata->fields->pdata[i];
        if (strcmp(field->key, key) == 0)
            return field;
    }
    return NULL;
}

const GgufField *gguf_find(const GgufMetadata *metadata, const char *key)
{
    return find_field(metadata, key);
}

void gguf_append(GgufMetadata *metadata, const char *key, GgufValueType type, GBytes *value)
{
    GgufField *field = g_new(GgufField, 1);
    *field = (GgufField){g_strdup(key), type, value};
    g_ptr_array_add(metadata->fields, field);
}

void gguf_remove(GgufMetadata *metadata, const char *key)
{
    g_ptr_array_remove(metadata->fields, find_field(metadata, key));
}

static void set_value(GgufMetadata *metadata, const char *key, GgufValueType type, GBytes *value)
{
    GgufField *field = find_field(metadata, key);
    if (!field) {
        gguf_append(metadata, key, type, value);
        return;
    }
    g_bytes_unref(field->value);
    field->type = type;
    field->value = value;
}

void gguf_set_u32(GgufMetadata *metadata, const char *key, uint32_t value)
{
    set_value(metadata, key, GGUF_U32, g_bytes_new(&value, sizeof value));
}

void gguf_set_i32(GgufMetadata *metadata, const char *key, int32_t value)
{
    set_value(metadata, key, GGUF_I32, g_bytes_new(&value, sizeof value));
}

void gguf_set_f32(GgufMetadata *metadata, const char *key, float value)
{
    set_value(metadata, key, GGUF_F32, g_bytes_new(&value, sizeof value));
}

void gguf_set_bool(GgufMetadata *metadata, const char *key, bool value)
{
    uint8_t byte = value;
    set_value(metadata, key, GGUF_BOOL, g_bytes_new(&byte, sizeof byte));
}

void gguf_set_string(GgufMetadata *metadata, const char *key, const char *value)
{
    GString *out = g_string_new(NULL);
    gguf_put_string(out, value, strlen(value));
    set_value(metadata, key, GGUF_STRING, g_string_free_to_bytes(out));
}

static GString *begin_array(GgufValueType type, size_t count)
{
    GString *out = g_string_new(NULL);
    gguf_put_u32(out, type);
    gguf_put_u64(out, count);
    return out;
}

void gguf_set_numbers(GgufMetadata *metadata, const char *key, GgufValueType type,
                      const void *values, size_t count)
{
    GString *out = begin_array(type, count);
    g_string_append_len(out, values, (gssize)(count * gguf_value_width(type)));
    set_value(metadata, key, GGUF_ARRAY, g_string_free_to_bytes(out));
}

guint gguf_string_hash(const void *key)
{
    const GgufString *text = key;
    guint hash = 2166136261U; /* FNV-1a */
    for (size_t i = 0; i < text->length; i++)
        hash = (hash ^ (unsigned char)text->text[i]) * 16777619U;
    return hash;
}

gboolean gguf_string_equal(const void *left, const void *right)
{
    const GgufString *a = left;
    const GgufString *b = right;
    return a->length == b->length && (a->length == 0 || memcmp(a->text, b->text, a->length) == 0);
}

void gguf_set_strings(GgufMetadata *metadata, const char *key, const GgufString *values,
                      size_t count)
{
    GString *out = begin_array(GGUF_STRING, count);
    for (size_t i = 0; i < count; i++)
        gguf_put_string(out, values[i].text, values[i].length);
    set_value(metadata, key, GGUF_ARRAY, g_string_free_to_bytes(out));
}

static uint64_t load_unsigned(const char *bytes, size_t width)
{
    uint64_t value = 0;
    memcpy(&value, bytes, width);
    return value;
}

/* A value as a run of elements: one for anything but an array, none for a missing key. */
typedef struct {
    GgufValueType type;
    uint64_t count;
    const char *first;
} Elements;

static Elements elements_of(const GgufField *field)
{
    if (!field)
        return (Elements){0};
    const char *bytes = g_bytes_get_data(field->value, NULL);
    if (field->type != GGUF_ARRAY)
        return (Elements){field->type, 1, bytes};
    return (Elements){(GgufValueType)load_unsigned(bytes, 4), load_unsigned(bytes + 4, 8),
                      bytes + 12};
}

static bool is_negative(GgufValueType type, const char *integer)
{
    return value_types[type].is_signed && (integer[gguf_value_width(type) - 1] & 0x80);
}

/* Element `index` of an array that is long enough, or else the first value. */
static uint64_t count_at(const GgufField *field, size_t index, uint64_t absent)
{
    Elements elements = elements_of(field);
    if (elements.count == 0 || !value_types[elements.type].is_integer)
        return absent;
    size_t width = gguf_value_width(elements.type);
    const char *value = elements.first + (index < elements.count ? index * width : 0);
    return is_negative(elements.type, value) ? absent : load_unsigned(value, width);
}

uint64_t gguf_get_count(const GgufMetadata *metadata, const char *key, uint64_t absent)
{
    return count_at(gguf_find(metadata, key), 0, absent);
}

char *gguf_arch_key(const GgufMetadata *metadata, const char *name)
{
    g_autofree char *architecture = gguf_get_string(metadata, "general.architecture");
    return g_strjoin(".", architecture ? architecture : "", name, NULL);
}

uint64_t gguf_arch_count(const GgufMetadata *metadata, const char *name, size_t block,
                         uint64_t absent)
{
    g_autofree char *key = gguf_arch_key(metadata, name);
    return count_at(gguf_find(metadata, key), block, absent);
}

double gguf_arch_real(const GgufMetadata *metadata, const char *name, double absent)
{
    g_autofree char *key = gguf_arch_key(metadata, name);
    return gguf_get_real(metadata, key, absent);
}

double gguf_get_real(const GgufMetadata *metadata, const char *key, double absent)
{
    const GgufField *field = gguf_find(metadata, key);
    if (!field || field->type != GGUF_F32)
        return absent;
    float value;
    memcpy(&value, g_bytes_get_data(field->value, NULL), sizeof value);
    return value;
}

char *gguf_get_string(const GgufMetadata *metadata, const char *key)
{
    Elements elements = elements_of(gguf_find(metadata, key));
    if (elements.count == 0 || elements.type != GGUF_STRING)
        return NULL;
    return g_strndup(elements.first + 8, load_unsigned(elements.first, 8));
}

bool gguf_get_bool(const GgufMetadata *metadata, const char *key, bool absent)
{
    Elements elements = elements_of(gguf_find(metadata, key));
    return elements.count == 1 && elements.type == GGUF_BOOL ? *elements.first != 0 : absent;
}

GArray *gguf_get_strings(const GgufMetadata *metadata, const char *key)
{
    Elements elements = elements_of(gguf_find(metadata, key));
    GArray *strings = g_array_new(FALSE, FALSE, sizeof(GgufString));
    const char *next = elements.first;
    for (uint64_t i = 0; elements.type == GGUF_STRING && i < elements.count; i++) {
        GgufString string = {next + 8, load_unsigned(next, 8)};
        g_array_append_val(strings, string);
        next = string.text + string.length;
    }
    return strings;
}

size_t gguf_get_length(const GgufMetadata *metadata, const char *key)
{
    return elements_of(gguf_find(metadata, key)).count;
}

void *gguf_get_numbers(const GgufMetadata *metadata, const char *key, GgufValueType type,
                       size_t count)
{
    Elements elements = elements_of(gguf_find(metadata, key));
    if (elements.type != type || elements.count != count)
        return NULL;
    return g_memdup2(elements.first, count * gguf_value_width(type));
}

static char *describe_real(const char *format, double value)
{
    char text[G_ASCII_DTOSTR_BUF_SIZE];
    return g_strdup(g_ascii_formatd(text, sizeof text, format, value));
}

char *gguf_field_describe(const GgufField *field)
{
    Elements elements = elements_of(field);
    size_t width = gguf_value_width(field->type);
    union {
        uint64_t bits;
        float f32;
        double f64;
    } value = {load_unsigned(elements.first, width)};

    switch (field->type) {
    case GGUF_ARRAY:
        return g_strdup_printf("[%" PRIu64 " %s value%s]", elements.count,
                               value_types[elements.type].name, text_plural(elements.count));
    case GGUF_STRING:
        return g_utf8_make_valid(elements.first + 8, (gssize)load_unsigned(elements.first, 8));
    case GGUF_BOOL:
        return g_strdup(value.bits ? "true" : "false");
    case GGUF_F32:
        return describe_real("%.7g", value.f32);
    case GGUF_F64:
        return describe_real("%.15g", value.f64);
    default:
        if (is_negative(elements.type, elements.first))
            return g_strdup_printf("%" PRId64,
                                   (int64_t)(value.bits | UINT64_MAX << (8 * width - 1)));
        return g_strdup_printf("%" PRIu64, value.bits);
    }
}
