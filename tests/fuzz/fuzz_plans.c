/* Manifests in every form, and patterns. */
#include "fuzz.h"

#include "plan/config/manifest.h"
#include "plan/config/translation.h"
#include "plan/options/pattern.h"

#include <string.h>

static void check_saved_again(const Plan *plan, GPtrArray *warnings)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *text = manifest_text(plan, "saved.yaml", &error);
    if (!fuzz_check(text != NULL, &error))
        return;
    fuzz_write("saved.yaml", text, strlen(text));
    g_autoptr(Plan) again = manifest_read("saved.yaml", warnings, &error);
    if (!again)
        g_error("a saved plan does not open: %s\n%s", error->message, text);
    for (size_t i = 0; i < plan_count(plan, OPTION_EXCLUDE); i++)
        g_assert_cmpstr(plan_value(plan, OPTION_EXCLUDE, i)->text, ==,
                        plan_value(again, OPTION_EXCLUDE, i)->text);
}

/* On the built-in model, with nothing left that names a file or the hub. */
static void lay_out(Plan *plan, const Dialect *dialect)
{
    static Catalog *first;
    plan_put(plan, OPTION_MODEL, MODEL_DEMO, ORIGIN_FLAG);
    plan_unset(plan, OPTION_LORA);
    plan_unset(plan, OPTION_FAMILY);
    plan_unset(plan, OPTION_IMATRIX);
    plan_unset(plan, OPTION_CALIBRATION);
    g_autoptr(GError) error = NULL;
    if (!first) {
        g_autoptr(Plan) plain = plan_new();
        plan_put(plain, OPTION_MODEL, MODEL_DEMO, ORIGIN_FLAG);
        first = catalog_open(plain, NULL, NULL);
    }
    g_autoptr(Catalog) catalog = catalog_open(plan, first, &error);
    g_autoptr(Layout) layout = catalog ? layout_new(catalog, plan, NULL, NULL, NULL, &error) : NULL;
    if (!fuzz_check(layout != NULL, &error) || layout_is_provisional(layout))
        return;
    g_autoptr(Translation) translation = translation_new(layout, dialect, &error);
    fuzz_check(translation != NULL, &error);
}

bool fuzz_manifest(GBytes *input)
{
    fuzz_write_bytes("plan", input);
    manifest_is("plan");
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_autoptr(Plan) plan = manifest_read("plan", warnings, &error);
    if (!fuzz_check(plan != NULL, &error))
        return false;
    g_ptr_array_unref(manifest_command(plan));
    check_saved_again(plan, warnings);
    lay_out(plan, &dialects[g_bytes_get_size(input) % DIALECT_COUNT]);
    return true;
}

/* The first line is the pattern, and the others are names. */
bool fuzz_pattern(GBytes *input)
{
    size_t size;
    const char *data = g_bytes_get_data(input, &size);
    g_autofree char *text = g_strndup(size ? data : "", size);
    g_auto(GStrv) lines = g_strsplit(text, "\n", 4);
    g_autoptr(GError) error = NULL;
    g_autoptr(Pattern) pattern = pattern_new(lines[0] ? lines[0] : "", &error);
    if (!fuzz_check(pattern != NULL, &error))
        return false;
    /* The parsers refuse a name that is not UTF-8. */
    for (char **name = lines + 1; *name; name++)
        if (g_utf8_validate(*name, -1, NULL) && pattern_matches(pattern, *name))
            g_assert(strstr(*name, pattern_needle(pattern)));
    return true;
}
