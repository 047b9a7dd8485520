/* Typed access to a JSON file of settings, such as config.json.
 *
 * A key may be a dotted path. A value of the wrong type is an error, never a default. The first
 * error is kept and getters then return harmless values, so that a caller reads what it needs and
 * asks settings_ok once. */
#pragma once

#include "base/json_scan.h"
#include "model/model.h"

typedef struct {
    char *path;      /* for messages */
    json_t *values;  /* NULL when the file is missing */
    json_t *derived; /* borrowed: formulas for the counts that are absent or null */
    GError *problem;
} JsonSettings;

/* A missing file gives settings that have no keys. */
JsonSettings *settings_read(const Model *model, const char *name, GError **error);
/* Takes the values. */
JsonSettings *settings_new(const Model *model, const char *name, json_t *values);
void settings_free(JsonSettings *settings);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(JsonSettings, settings_free)

bool settings_ok(const JsonSettings *settings, GError **error);

/* NULL for a key that is absent or null. */
json_t *settings_get(const JsonSettings *settings, const char *key);
/* The same, for a value that must be an object, an array or a string. */
json_t *settings_get_typed(JsonSettings *settings, const char *key, json_type type);

/* Adds the warning "FILE: KEY is VALUE, but REASON". */
void settings_warn(GPtrArray *warnings, const char *id, const JsonSettings *settings,
                   const char *key, const char *reason);
/* Keeps the same sentence as the error, unless there is one already. */
void settings_refuse(JsonSettings *settings, const char *key, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

bool settings_flag(JsonSettings *settings, const char *key, bool absent);
const char *settings_text(JsonSettings *settings, const char *key, const char *absent);
/* A number above zero and within a float's range. The key is required if `absent` is 0. */
double settings_real(JsonSettings *settings, const char *key, double absent);

/* A formula adds and subtracts products and whole quotients of keys and numbers, with a space
 * around each operator: "2 * intermediate_size". Its keys and its result are from 1 to UINT32_MAX,
 * but a token's id may be 0. */
uint32_t settings_count(JsonSettings *settings, const char *formula);
/* The same, but 0 for a formula that is just the key of a token's id, if that is 0. */
uint32_t settings_count_or_id(JsonSettings *settings, const char *formula);

/* A condition is tests joined by " and ". A test is "FLAG", "not FLAG", "has KEY", "lacks KEY",
 * "any LIST", "KEY is WORD", or two formulas around "==", "!=", "<" or "divides". NULL always
 * holds. */
bool settings_hold(JsonSettings *settings, const char *condition);
