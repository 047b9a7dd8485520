/* The built-in descriptions are held to what a user's own must meet. */
#include "model/architecture.h"
#include "model/description_schema.h"
#include "model/user_description.h"

#include <setjmp.h>

#include <cmocka.h>

static void built_in_descriptions_fit_the_schema(void **state G_GNUC_UNUSED)
{
    g_auto(GStrv) model_types = architecture_model_types();
    assert_true(g_strv_contains((const char *const *)model_types, "llama"));
    size_t refused = 0;
    for (char **model_type = model_types; *model_type; model_type++) {
        g_autofree char *file = description_file(*model_type);
        g_autoptr(json_t) own = description_load(file, false);
        g_autoptr(json_t) whole = description_load(file, true);
        g_autoptr(GError) error = NULL;
        if (description_check_part(file, own, &error) &&
            description_check_whole(file, whole, &error) &&
            user_description_check_runtime(file, whole, &error))
            continue;
        print_error("data/%s\n", error->message);
        refused++;
    }
    if (refused > 0)
        fail_msg("a new member, layer or choice needs a line in data/description_schema.json");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(built_in_descriptions_fit_the_schema)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
