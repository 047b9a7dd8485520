/* The keys and values of a GGUF file, in order. Values are kept as the bytes that the file holds,
 * so that whatever was read is written back unchanged. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64
} GgufValueType;

/* The bytes in a value; 0 for strings and arrays, which say their own length. */
size_t gguf_value_width(GgufValueType type);

typedef struct {
    char *key;
    GgufValueType type;
    GBytes *value; /* everything that follows the value's type in the file */
} GgufField;

typedef struct {
    GPtrArray *fields; /* of GgufField */
} GgufMetadata;

GgufMetadata *gguf_metadata_new(void);
/* Cheap: the values are shared. */
GgufMetadata *gguf_metadata_copy(const GgufMetadata *metadata);
void gguf_metadata_free(GgufMetadata *metadata);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GgufMetadata, gguf_metadata_free)

/* Setters copy their arguments. A key that exists keeps its place. */
void gguf_set_u32(GgufMetadata *metadata, const char *key, uint32_t value);
void gguf_set_i32(GgufMetadata *metadata, const char *key, int32_t value);
void gguf_set_f32(GgufMetadata *metadata, const char *key, float value);
void gguf_set_bool(GgufMetadata *metadata, const char *key, bool value);
void gguf_set_string(GgufMetadata *metadata, const char *key, const char *value);
/* An array of a fixed-width type. */
void gguf_set_numbers(GgufMetadata *metadata, const char *key, GgufValueType type,
                      const void *values, size_t count);

/* Counted, because a token may hold a NUL. */
typedef struct {
    const char *text;
    size_t length;
} GgufString;
/* For a GHashTable whose keys are, or start with, a GgufString. */
guint gguf_string_hash(const void *key);
gboolean gguf_string_equal(const void *left, const void *right);
void gguf_set_strings(GgufMetadata *metadata, const char *key, const GgufString *values,
                      size_t count);

/* For readers: takes a well-formed value, under a key that is not there yet. */
void gguf_append(GgufMetadata *metadata, const char *key, GgufValueType type, GBytes *value);

void gguf_remove(GgufMetadata *metadata, const char *key);

const GgufField *gguf_find(const GgufMetadata *metadata, const char *key);
/* A non-negative integer of any width, or the first of an array of them; otherwise `absent`. */
uint64_t gguf_get_count(const GgufMetadata *metadata, const char *key, uint64_t absent);
/* An F32; otherwise `absent`. */
double gguf_get_real(const GgufMetadata *metadata, const char *key, double absent);
/* A new copy of a string, or of the first of an array of them; otherwise NULL. */
char *gguf_get_string(const GgufMetadata *metadata, const char *key);
/* A flag; otherwise `absent`. */
bool gguf_get_bool(const GgufMetadata *metadata, const char *key, bool absent);
/* A new array of GgufString, whose texts are borrowed; empty unless the value is strings. */
GArray *gguf_get_strings(const GgufMetadata *metadata, const char *key);
/* The elements of an array; 0 if there is no such key. */
size_t gguf_get_length(const GgufMetadata *metadata, const char *key);
/* A new copy of an array of exactly this type and length; otherwise NULL. */
void *gguf_get_numbers(const GgufMetadata *metadata, const char *key, GgufValueType type,
                       size_t count);

/* Hyperparameters, whose keys start with the file's general.architecture. The first returns such a
 * key as a new string: "llama.block_count" for "block_count". A count may be one for all blocks, or
 * an array with one for each. */
char *gguf_arch_key(const GgufMetadata *metadata, const char *name);
uint64_t gguf_arch_count(const GgufMetadata *metadata, const char *name, size_t block,
                         uint64_t absent);
double gguf_arch_real(const GgufMetadata *metadata, const char *name, double absent);

/* The value for people to read, as a new string: an array gives its length and element type. */
char *gguf_field_describe(const GgufField *field);
