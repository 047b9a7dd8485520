#include "model/description_schema.h"

#include "base/embedded.h"
#include "base/input_limits.h"
#include "base/status.h"
#include "base/text.h"

#include <float.h>
#include <string.h>

#define ALTERNATIVE " or "

/* Inheritance merges a description's members and theirs, so null may stand that deep. */
enum { MERGED_DEPTH = 2 };

typedef struct {
    const char *path;
    json_t *kinds;
    const json_t *whole;  /* NULL for a part */
    GHashTable *patterns; /* from a kind to its GRegex */
    GString *member;      /* the value's place, as in tensors["output.weight"].shape[0] */
    const char *cause;    /* the member beside it that narrows its kind, or NULL */
    unsigned depth;
    GError **error;
} SchemaCheck;

G_GNUC_PRINTF(2, 3) static bool refuse(const SchemaCheck *check, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *reason = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    ShortText cause = check->cause ? text_short("beside '%s', it ", check->cause) : (ShortText){""};
    return status_fail(check->error, "%s: %s%s%s%s", check->path, check->member->str,
                       check->member->len > 0 ? ": " : "", cause.text, reason);
}

static ShortText shown(const json_t *value)
{
    char *dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    ShortText text = text_short("%s", dumped);
    free(dumped);
    return text;
}

/* Refuses a word that is not among the choices. `problem` says so, and `advice` follows it unless
 * the word looks like a typo. */
static bool refuse_word(const SchemaCheck *check, const char *problem, const char *word,
                        char **choices, const char *advice)
{
    const char *nearest = text_nearest(word, (const char *const *)choices);
    if (nearest)
        return refuse(check, "%s '%s'; did you mean '%s'?", problem, text_short("%s", word).text,
                      nearest);
    return refuse(check, "%s '%s'; %s", problem, text_short("%s", word).text, advice);
}

/* A pattern may hold those of the kinds before it, as <NAME>. */
static const GRegex *pattern_of(SchemaCheck *check, const json_t *kind)
{
    GRegex *regex = g_hash_table_lookup(check->patterns, kind);
    if (regex)
        return regex;
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "^(?:%s)$", member_text(kind, "@pattern"));
    for (guint replaced = 1; replaced > 0;) {
        replaced = 0;
        const char *name;
        json_t *other;
        json_object_foreach (check->kinds, name, other) {
            if (!member_text(other, "@pattern"))
                continue;
            g_autofree char *group = g_strdup_printf("(?:%s)", member_text(other, "@pattern"));
            replaced += g_string_replace(text, text_short("<%s>", name).text, group, 0);
        }
    }
    regex = g_regex_new(text->str, G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0, NULL);
    g_hash_table_insert(check->patterns, (json_t *)kind, regex);
    return regex;
}

/* The kind that a name stands for. The basic kinds and choices stand for themselves. */
static const json_t *resolve(const SchemaCheck *check, const json_t *kind)
{
    const char *name = json_string_value(kind);
    const json_t *defined = name ? json_object_get(check->kinds, name) : NULL;
    return defined ? defined : kind;
}

/* NULL if the value has the JSON type that the kind takes, and otherwise that type in words. */
static const char *wanted_type(const json_t *kind, const json_t *value)
{
    const char *name = json_string_value(kind);
    if (json_is_array(kind))
        return json_is_array(value) ? NULL : "a list";
    if (!name && !json_object_get(kind, "@pattern"))
        return json_is_object(value) ? NULL : "an object";
    if (g_strcmp0(name, "anything") == 0)
        return NULL;
    if (g_strcmp0(name, "flag") == 0)
        return json_is_boolean(value) ? NULL : "true or false";
    if (g_strcmp0(name, "false") == 0)
        return json_is_false(value) ? NULL : "false";
    if (g_strcmp0(name, "count") == 0) {
        json_int_t count = json_is_integer(value) ? json_integer_value(value) : -1;
        return count >= 0 && count <= INT32_MAX ? NULL : "a whole number from 0 to 2147483647";
    }
    if (g_strcmp0(name, "number") == 0) {
        double number = json_is_number(value) ? json_number_value(value) : -1;
        return number >= 0 && number <= FLT_MAX ? NULL : "a number from 0 up";
    }
    return json_is_string(value) ? NULL : "a text in quotes";
}

static bool check_text(SchemaCheck *check, const json_t *kind, const json_t *value)
{
    const char *text = json_string_value(value), *name = json_string_value(kind);
    if (strlen(text) > LIMIT_DESCRIPTION_TEXT_BYTES)
        return refuse(check, "has %zu bytes, past the limit of %d; shorten it", strlen(text),
                      LIMIT_DESCRIPTION_TEXT_BYTES);
    if (!name)
        return g_regex_match(pattern_of(check, kind), text, 0, NULL) ||
               refuse(check, "%s must be %s; correct it", shown(value).text,
                      member_text(kind, "@is"));
    if (name[0] != '=')
        return true;
    g_auto(GStrv) choices = g_strsplit(name + strlen("= "), " ", -1);
    g_autofree char *list = g_strjoinv(", ", choices);
    g_autofree char *advice = g_strconcat("choose one of ", list, NULL);
    return g_strv_contains((const char *const *)choices, text) ||
           refuse_word(check, "cannot be", text, choices, advice);
}

static bool check_value(SchemaCheck *check, const json_t *kind, const json_t *value);

/* Checks a value within the current one. `step` is its key, or NULL for the item at `index`. */
// NOLINTNEXTLINE(misc-no-recursion): no kind holds itself
static bool check_within(SchemaCheck *check, const char *step, size_t index, const json_t *kind,
                         const json_t *value)
{
    size_t length = check->member->len;
    if (!step)
        g_string_append_printf(check->member, "[%zu]", index);
    else if (strchr(step, '.'))
        g_string_append_printf(check->member, "[\"%s\"]", text_short("%s", step).text);
    else
        g_string_append_printf(check->member, "%s%s", length ? "." : "",
                               text_short("%s", step).text);
    check->depth++;
    bool removes = step && json_is_null(value) && !check->whole && check->depth <= MERGED_DEPTH;
    bool valid = removes || check_value(check, kind, value);
    check->depth--;
    g_string_truncate(check->member, length);
    return valid;
}

// NOLINTNEXTLINE(misc-no-recursion): no kind holds itself
static bool check_list(SchemaCheck *check, const json_t *kind, const json_t *list)
{
    bool is_bounded = json_array_size(kind) > 1;
    size_t fewest = (size_t)json_integer_value(json_array_get(kind, 1));
    size_t most =
        is_bounded ? (size_t)json_integer_value(json_array_get(kind, 2)) : LIMIT_DESCRIPTION_ITEMS;
    size_t count = json_array_size(list);
    if (fewest == most && count != most)
        return refuse(check, "has %zu item%s, and must have %zu; correct it", count,
                      text_plural(count), most);
    if (count < fewest || count > most)
        return refuse(check, "has %zu item%s, and must have from %zu to %zu; correct it", count,
                      text_plural(count), fewest, most);
    for (size_t i = 0; i < count; i++)
        if (!check_within(check, NULL, i, json_array_get(kind, 0), json_array_get(list, i)))
            return false;
    return true;
}

/* The kind of an object's named member, or NULL. */
static const json_t *kind_of_member(const json_t *kind, const char *key)
{
    if (key[0] == '@' || g_str_has_suffix(key, "!"))
        return NULL;
    g_autofree char *required = g_strconcat(key, "!", NULL);
    const json_t *own = json_object_get(kind, key);
    return own ? own : json_object_get(kind, required);
}

static bool refuse_member(const SchemaCheck *check, const json_t *kind, const char *key)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    const char *name;
    json_t *member;
    json_object_foreach ((json_t *)kind, name, member) {
        g_autofree char *bare = g_strndup(name, strcspn(name, "!"));
        if (name[0] != '@')
            g_strv_builder_add(builder, bare);
    }
    g_auto(GStrv) names = g_strv_builder_end(builder);
    return refuse_word(check, "has no member", key, names,
                       "remove it, or see the manual's page \"Data files\"");
}

// NOLINTNEXTLINE(misc-no-recursion): no kind holds itself
static bool check_members(SchemaCheck *check, const json_t *kind, const json_t *object)
{
    if (json_object_size(object) > LIMIT_DESCRIPTION_ITEMS)
        return refuse(check, "has %zu members, past the limit of %d; remove some",
                      json_object_size(object), LIMIT_DESCRIPTION_ITEMS);
    const json_t *any = json_object_get(kind, "@any");
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        const json_t *wanted = kind_of_member(kind, key);
        if (!wanted && any) {
            g_autoptr(json_t) name = json_string(key);
            if (!check_value(check, json_array_get(any, 0), name))
                return false;
            wanted = json_array_get(any, 1);
        }
        if (!wanted && g_str_equal(key, "about"))
            continue;
        if (!wanted)
            return refuse_member(check, kind, key);
        if (!check_within(check, key, 0, wanted, value))
            return false;
    }
    return true;
}

/* The narrower kinds that an object's other members must have, since it has the member `cause`. */
// NOLINTNEXTLINE(misc-no-recursion): no kind holds itself
static bool check_beside(SchemaCheck *check, const char *cause, json_t *kinds, const json_t *object)
{
    const char *name;
    json_t *kind;
    json_object_foreach (kinds, name, kind) {
        g_autofree char *bare = g_strndup(name, strcspn(name, "!"));
        const json_t *value = json_object_get(object, bare);
        if (!value && g_str_has_suffix(name, "!"))
            return refuse(check, "has '%s', which needs '%s'; add that", cause, bare);
        if (value && json_is_null(kind))
            return refuse(check, "has both '%s' and '%s'; remove one", cause, bare);
        check->cause = cause;
        bool valid = !value || check_within(check, bare, 0, kind, value);
        check->cause = NULL;
        if (!valid)
            return false;
    }
    return true;
}

/* What an object must have: its required members, and those that other members call for. */
// NOLINTNEXTLINE(misc-no-recursion): no kind holds itself
static bool check_presence(SchemaCheck *check, const json_t *kind, const json_t *object)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)kind, name, value) {
        g_autofree char *bare = g_strndup(name, strcspn(name, "!"));
        if (g_str_has_suffix(name, "!") && !json_object_get(object, bare))
            return refuse(check, "lacks the member '%s'; add it%s", bare,
                          check->depth < MERGED_DEPTH ? ", or extend a description that has it"
                                                      : "");
    }
    json_object_foreach (json_object_get(kind, "@with"), name, value)
        if (json_object_get(object, name) && !check_beside(check, name, value, object))
            return false;
    if (!member_text(kind, "@one_of"))
        return true;
    g_auto(GStrv) choices = g_strsplit(member_text(kind, "@one_of"), " ", -1);
    size_t present = 0;
    for (char **choice = choices; *choice; choice++)
        present += json_object_get(object, *choice) != NULL;
    g_autofree char *list = g_strjoinv(", ", choices);
    return present == 1 || refuse(check, "must have exactly one of %s; correct it", list);
}

/* Of "text or texts", the first kind that takes the value's JSON type. */
// NOLINTNEXTLINE(misc-no-recursion): no kind holds itself
static bool check_alternatives(SchemaCheck *check, const char *names, const json_t *value)
{
    g_auto(GStrv) each = g_strsplit(names, ALTERNATIVE, -1);
    g_autoptr(GString) wanted = g_string_new(NULL);
    for (char **name = each; *name; name++) {
        g_autoptr(json_t) kind = json_string(*name);
        const char *type = wanted_type(resolve(check, kind), value);
        if (!type)
            return check_value(check, kind, value);
        g_string_append_printf(wanted, "%s%s", wanted->len ? ALTERNATIVE : "", type);
    }
    return refuse(check, "is %s, but must be %s; correct it", shown(value).text, wanted->str);
}

// NOLINTNEXTLINE(misc-no-recursion): no kind holds itself
static bool check_value(SchemaCheck *check, const json_t *kind, const json_t *value)
{
    kind = resolve(check, kind);
    const char *name = json_string_value(kind);
    if (name && strstr(name, ALTERNATIVE))
        return check_alternatives(check, name, value);
    const char *type = wanted_type(kind, value);
    if (type)
        return refuse(check, "is %s, but must be %s; correct it", shown(value).text, type);
    if (json_is_string(value))
        return check_text(check, kind, value);
    if (json_is_array(kind))
        return check_list(check, kind, value);
    if (!json_is_object(kind))
        return true;
    return check_members(check, kind, value) &&
           (!check->whole || check_presence(check, kind, value));
}

static bool check_against_schema(const char *path, const json_t *description, bool is_whole,
                                 GError **error)
{
    g_autoptr(json_t) schema = embedded_json("description_schema.json");
    g_autoptr(GString) member = g_string_new(NULL);
    g_autoptr(GHashTable) patterns =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_regex_unref);
    SchemaCheck check = {path,
                         json_object_get(schema, "kinds"),
                         .whole = is_whole ? description : NULL,
                         patterns,
                         member,
                         .error = error};
    return check_value(&check, json_object_get(schema, "description"), description);
}

bool description_check_part(const char *path, const json_t *part, GError **error)
{
    return check_against_schema(path, part, false, error);
}

/* Writes a formula out, with every derived key replaced by its own, and takes each word from
 * `left`. False when that runs out, as it does for a key that is derived from itself. */
// NOLINTNEXTLINE(misc-no-recursion): each level takes from `left`
static bool expands_within(const json_t *derived, const char *formula, size_t *left)
{
    g_auto(GStrv) words = g_strsplit(formula, " ", -1);
    for (char **word = words; *word; word++) {
        if (*left == 0)
            return false;
        --*left;
        const char *inner = member_text(derived, *word);
        if (inner && !expands_within(derived, inner, left))
            return false;
    }
    return true;
}

bool description_check_whole(const char *path, const json_t *description, GError **error)
{
    if (!check_against_schema(path, description, true, error))
        return false;
    json_t *derived = json_object_get(description, "derived"), *formula;
    const char *key;
    json_object_foreach (derived, key, formula) {
        size_t left = LIMIT_DESCRIPTION_FORMULA_WORDS;
        if (!expands_within(derived, json_string_value(formula), &left))
            return status_fail(error,
                               "%s: derived.%s: depends on a key that is derived from itself, or "
                               "has over %d words when written out; simplify it",
                               path, key, LIMIT_DESCRIPTION_FORMULA_WORDS);
    }
    return true;
}
