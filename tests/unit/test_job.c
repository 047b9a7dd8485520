/* A job with outputs from different exports of one model. */
#include "scratch.h"

#include "base/path.h"
#include "job/job.h"

#include <math.h>

enum { MAX_FILE_BYTES = 64 << 20 };

/* The demo model as a GGUF in two types, and as a safetensors file. */
static const struct {
    const char *format, *type, *suffix;
} requests[] = {
    {"gguf", "Q4_0", ".gguf"}, {"gguf", "Q8_0", ".gguf"}, {"safetensors", "int8", ".safetensors"}};

enum { OUTPUT_COUNT = G_N_ELEMENTS(requests) };

typedef struct {
    Catalog *gguf, *safetensors;
    Layout *layouts[OUTPUT_COUNT];
} DemoLayouts;

static void demo_layouts_clear(DemoLayouts *demo)
{
    for (size_t i = 0; i < OUTPUT_COUNT; i++)
        layout_free(demo->layouts[i]);
    catalog_free(demo->safetensors);
    catalog_free(demo->gguf);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(DemoLayouts, demo_layouts_clear)

static DemoLayouts lay_out_demo(void)
{
    DemoLayouts demo = {0};
    for (size_t i = 0; i < OUTPUT_COUNT; i++) {
        g_autoptr(Plan) plan = plan_new();
        plan_put(plan, OPTION_MODEL, MODEL_DEMO, ORIGIN_FLAG);
        plan_put(plan, OPTION_METHOD, "rtn", ORIGIN_FLAG);
        plan_put(plan, OPTION_FORMAT, requests[i].format, ORIGIN_FLAG);
        plan_put(plan, OPTION_TYPE, requests[i].type, ORIGIN_FLAG);
        Catalog **catalog =
            g_str_equal(requests[i].format, "gguf") ? &demo.gguf : &demo.safetensors;
        if (!*catalog)
            *catalog = catalog_open(plan, demo.gguf, NULL);
        assert_non_null(*catalog);
        demo.layouts[i] = layout_new(*catalog, plan, NULL, NULL, NULL, NULL);
        assert_non_null(demo.layouts[i]);
    }
    assert_true(demo.gguf && demo.safetensors && demo.gguf->export != demo.safetensors->export);
    return demo;
}

static void add_output(Job *job, const DemoLayouts *demo, size_t index, const char *stem)
{
    g_autofree char *path = g_strconcat(stem, "-" LAYOUT_TYPE_MARK, requests[index].suffix, NULL);
    job_add_output(job, demo->layouts[index], path, true);
}

static void each_output_is_what_a_job_of_its_own_writes(void **state G_GNUC_UNUSED)
{
    g_auto(DemoLayouts) demo = lay_out_demo();
    g_autoptr(GPtrArray) warnings = warnings_new();
    Progress progress = {0};
    g_auto(Job) together = {.threads = 2, .progress = &progress, .warnings = warnings};
    for (size_t i = 0; i < OUTPUT_COUNT; i++)
        add_output(&together, &demo, i, "together");
    assert_true(job_run(&together, NULL));

    for (size_t i = 0; i < OUTPUT_COUNT; i++) {
        g_auto(Job) alone = {.threads = 1, .progress = &progress, .warnings = warnings};
        add_output(&alone, &demo, i, "alone");
        assert_true(job_run(&alone, NULL));

        const JobOutput *output = &together.outputs[i];
        g_autoptr(GBytes) written = input_read_all(output->path, MAX_FILE_BYTES, NULL);
        g_autoptr(GBytes) expected = input_read_all(alone.outputs->path, MAX_FILE_BYTES, NULL);
        assert_true(written && expected && g_bytes_equal(written, expected));
        assert_int_equal(g_bytes_get_size(written), output->layout->bytes);
        double nmse = stats_mean_nmse(output->stats, output->layout->count);
        assert_true(nmse > 0);
        double expected_nmse = stats_mean_nmse(alone.outputs->stats, output->layout->count);
        assert_true(fabs(nmse - expected_nmse) < 1e-6 * nmse);
    }
}

static void a_refused_output_leaves_none_of_the_others(void **state G_GNUC_UNUSED)
{
    g_auto(DemoLayouts) demo = lay_out_demo();
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_auto(Job) job = {.threads = 2, .progress = &(Progress){0}, .warnings = warnings};
    for (size_t i = 0; i < OUTPUT_COUNT; i++)
        add_output(&job, &demo, i, "model");
    scratch_write_text(job.outputs[OUTPUT_COUNT - 1].path, "the user's");

    GError *error = NULL;
    assert_false(job_run(&job, &error));
    assert_error_says(&error, "already exists");
    g_autoptr(GPtrArray) left = path_list(".");
    assert_int_equal(left->len, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(each_output_is_what_a_job_of_its_own_writes),
        scratch_test(a_refused_output_leaves_none_of_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
