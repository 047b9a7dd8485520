/* The commands that a report suggests: to use what a job wrote, or to do better. */
#include "job/method_forecast.h"
#include "plan/config/manifest.h"
#include "plan/layout/engines.h"
#include "plan/layout/model_kind.h"

#include <inttypes.h>

#define PIPELINE(task)                                                                             \
    "python3 -c 'import sys, transformers; print(transformers.pipeline(\"" task                    \
    "\", sys.argv[1])(\"Hello\"))'"

/* The ramp that llama.cpp assumes. */
enum { YARN_BETA_FAST = 32, YARN_BETA_SLOW = 1 };

/* The words before the path, and those after it, if any. */
typedef struct {
    const char *program, *flags;
} NextCommand;

static const NextCommand inspect = {"quantplan inspect", NULL};

static char *command_on(NextCommand command, const char *file)
{
    g_autofree char *path = g_strconcat(file[0] == '-' ? "./" : "", file, NULL);
    g_autofree char *word = text_shell_word(path);
    return g_strjoin(" ", command.program, word, command.flags, NULL);
}

/* What llama-server must be told for a model that generates no text. */
static const char *const server_modes[MODEL_KIND_OTHER + 1] = {
    [MODEL_KIND_EMBEDDING] = "--embeddings",
    [MODEL_KIND_RERANKER] = "--reranking",
    [MODEL_KIND_CLASSIFIER] = "--reranking",
    [MODEL_KIND_ENCODER] = "--embeddings --pooling mean",
};

static NextCommand llama_cpp_command(ModelKind kind, bool has_projector)
{
    /* llama-completion and llama-embedding take no projector. */
    if (has_projector && kind != MODEL_KIND_CHAT)
        return (NextCommand){"llama-server -m", server_modes[kind]};
    switch (kind) {
    case MODEL_KIND_CHAT:
        return (NextCommand){"llama-cli -m", NULL};
    case MODEL_KIND_TEXT:
        /* llama-cli only chats, through a template that this model never saw. */
        return (NextCommand){"llama-completion -m", "-p 'Once upon a time' -n 64"};
    case MODEL_KIND_CLASSIFIER:
        /* llama-server gives only the first label's score. */
        return (NextCommand){"llama-embedding -m", "-p Hello --pooling rank --embd-normalize -1"};
    case MODEL_KIND_EMBEDDING:
    case MODEL_KIND_RERANKER:
    case MODEL_KIND_ENCODER:
        return (NextCommand){"llama-server -m", server_modes[kind]};
    case MODEL_KIND_OTHER:
        break;
    }
    return inspect;
}

/* The sizes of --fit are those of llama-server with these flags. */
static char *fit_command(const Layout *layout, ModelKind kind, const char *file)
{
    g_autofree char *memory_flags = inference_memory_flags(&layout->fit.inference);
    uint32_t image_tokens = layout->projector ? layout->catalog->projector.image_tokens : 0;
    ShortText limit = text_short(" --image-max-tokens %" PRIu32, image_tokens);
    g_autofree char *limits = g_strconcat(memory_flags, image_tokens ? limit.text : "", NULL);
    NextCommand command = {"llama-server -m", server_modes[kind]};
    if (layout->fit.inference.has_two_stacks)
        command = llama_cpp_command(MODEL_KIND_TEXT, false);
    g_autofree char *flags = g_strjoin(" ", limits, command.flags, NULL);
    return command_on((NextCommand){command.program, flags}, file);
}

static NextCommand folder_command(unsigned engines, ModelKind kind)
{
    static const struct {
        ModelKind kind;
        Engine engine;
        NextCommand command;
    } rows[] = {
        {MODEL_KIND_TEXT, ENGINE_VLLM, {"vllm serve", NULL}},
        {MODEL_KIND_TEXT, ENGINE_TRANSFORMERS, {"transformers serve", NULL}},
        {MODEL_KIND_TEXT, ENGINE_MLX_LM, {"mlx_lm.generate --prompt Hello --model", NULL}},
        {MODEL_KIND_EMBEDDING, ENGINE_VLLM, {"vllm serve", "--runner pooling"}},
        {MODEL_KIND_EMBEDDING, ENGINE_TRANSFORMERS, {PIPELINE("feature-extraction"), NULL}},
        {MODEL_KIND_ENCODER, ENGINE_VLLM, {"vllm serve", "--runner pooling"}},
        {MODEL_KIND_ENCODER, ENGINE_TRANSFORMERS, {PIPELINE("feature-extraction"), NULL}},
        {MODEL_KIND_CLASSIFIER, ENGINE_VLLM, {"vllm serve", "--runner pooling"}},
        {MODEL_KIND_CLASSIFIER, ENGINE_TRANSFORMERS, {PIPELINE("text-classification"), NULL}},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        if (rows[i].kind == kind && engines & rows[i].engine)
            return rows[i].command;
    return inspect;
}

/* Takes the command. In most architectures llama.cpp ignores the ramp that a file states. */
static char *with_yarn_ramp(char *command, const GgufMetadata *metadata)
{
    double fast = gguf_arch_real(metadata, "rope.scaling.yarn_beta_fast", YARN_BETA_FAST);
    double slow = gguf_arch_real(metadata, "rope.scaling.yarn_beta_slow", YARN_BETA_SLOW);
    GString *whole = g_string_new(command);
    if (fast != YARN_BETA_FAST || slow != YARN_BETA_SLOW)
        g_string_append_printf(whole, " --yarn-beta-fast %g --yarn-beta-slow %g", fast, slow);
    g_free(command);
    return g_string_free(whole, FALSE);
}

/* Takes the command. */
static char *with_projector(char *command, const Layout *layout, const char *path)
{
    if (!layout->projector)
        return command;
    g_autofree char *start = g_strconcat(command, " --mmproj", NULL);
    g_free(command);
    g_autofree char *file = job_projector_path(layout, path);
    return command_on((NextCommand){start, NULL}, file);
}

char *job_next_command(const Layout *layout, const char *path)
{
    g_autofree char *output = job_output_file(layout, path, 0);
    ModelKind kind = model_kind(layout);
    const GgufMetadata *metadata = layout->catalog->export->metadata;
    char *command = NULL;
    if (layout->fit.memory)
        command = fit_command(layout, kind, output);
    else if (engines_include_llama_cpp(layout))
        command = command_on(llama_cpp_command(kind, layout->projector != NULL), output);
    if (command)
        return with_yarn_ramp(with_projector(command, layout, path), metadata);
    if (job_writes_folder(layout, output))
        return command_on(folder_command(layout->engines, kind), output);
    return command_on(inspect, output);
}

char *job_manifest_command(const char *manifest)
{
    return command_on((NextCommand){"quantplan run", NULL}, manifest);
}

/* Rounded down to three digits or more, so that the better file is no larger. */
static ShortText size_flag(uint64_t bytes)
{
    if (bytes >= 100000000)
        return text_short("%" PRIu64 "MB", bytes / 1000000);
    return text_short("%" PRIu64 "kB", bytes / 1000);
}

static bool has_narrow_types(const Layout *layout)
{
    for (size_t i = 0; i < layout->count; i++)
        if (type_bits(layout->tensors[i].type) < 8)
            return true;
    return false;
}

char *job_better_command(const Layout *layout, unsigned threads, double *seconds)
{
    if (!plan_method_is_auto(layout->plan) || !has_narrow_types(layout))
        return NULL;
    g_autoptr(Plan) plan = plan_copy(layout->plan);
    static const OptionId unwanted[] = {OPTION_OUTPUT,       OPTION_ALSO_TYPE,   OPTION_REUSE,
                                        OPTION_STREAM,       OPTION_SAMPLES,     OPTION_IMATRIX,
                                        OPTION_IMATRIX_ONLY, OPTION_IMATRIX_SKIP};
    for (size_t i = 0; i < G_N_ELEMENTS(unwanted); i++)
        plan_unset(plan, unwanted[i]);
    /* A pipe has been used up. */
    const char *data = plan_text(plan, OPTION_CALIBRATION);
    if (data && option_is_path(OPTION_CALIBRATION, data) &&
        !g_file_test(data, G_FILE_TEST_IS_REGULAR | G_FILE_TEST_IS_DIR))
        plan_unset(plan, OPTION_CALIBRATION);
    plan_put(plan, OPTION_METHOD, "best", ORIGIN_FLAG);
    /* The output's name may have decided the format. */
    if (plan_text(layout->plan, OPTION_OUTPUT) && !layout->target.format->mixes_types)
        plan_put(plan, OPTION_FORMAT, layout->target.format->name, ORIGIN_FLAG);

    /* The present types cost as much to calibrate as those that a budget would choose. */
    g_autoptr(Layout) best = layout_new(layout->catalog, plan, NULL, NULL, NULL, NULL);
    if (!best || best->method != &method_best)
        return NULL;
    bool has_budget = layout->target.format->mixes_types || layout->budget;
    g_auto(Job) job = {.threads = threads};
    job_add_output(&job, best, NULL, false);
    MethodForecast forecast = method_forecast(&job, has_budget);
    if (forecast.sequences == 0 || !method_forecast_check(&forecast, &job, NULL))
        return NULL;
    *seconds = forecast.seconds;

    if (has_budget && !layout->budget) {
        plan_unset(plan, OPTION_TYPE);
        plan_unset(plan, OPTION_PURE);
        for (OptionId option = OPTION_MIX_RATIO; option <= OPTION_MIX_ORDER; option++)
            plan_unset(plan, option);
        plan_put(plan, OPTION_SIZE, size_flag(layout->bytes).text, ORIGIN_FLAG);
    } else if (!plan_text(layout->plan, OPTION_OUTPUT)) {
        /* The default name is the one that this run takes. */
        g_autofree char *taken = layout_output(layout);
        g_autofree char *name = g_strconcat("best-", taken, NULL);
        plan_put(plan, OPTION_OUTPUT, name, ORIGIN_FLAG);
    }
    g_autoptr(GPtrArray) words = manifest_command(plan);
    g_ptr_array_add(words, NULL);
    return g_strjoinv(" ", (char **)words->pdata);
}
