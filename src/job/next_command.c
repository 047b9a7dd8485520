/* The commands that use what a job wrote. */
#include "job/job.h"
#include "plan/layout/engines.h"
#include "plan/layout/model_kind.h"

#define PIPELINE(task)                                                                             \
    "python3 -c 'import sys, transformers; print(transformers.pipeline(\"" task                    \
    "\", sys.argv[1])(\"Hello\"))'"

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

static NextCommand llama_cpp_command(ModelKind kind)
{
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

/* The figures of --fit are those of llama-server with these flags. */
static char *fit_command(const Layout *layout, ModelKind kind, const char *file)
{
    g_autofree char *memory_flags = inference_memory_flags(&layout->fit.footprint);
    g_autofree char *flags = g_strjoin(" ", memory_flags, server_modes[kind], NULL);
    return command_on((NextCommand){"llama-server -m", flags}, file);
}

static NextCommand folder_command(unsigned engines, ModelKind kind)
{
    static const struct {
        ModelKind kind;
        Engine reader;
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
        if (rows[i].kind == kind && engines & rows[i].reader)
            return rows[i].command;
    return inspect;
}

char *job_next_command(const Layout *layout, const char *path)
{
    g_autofree char *output = job_output_file(layout, path, 0);
    ModelKind kind = model_kind(layout);
    if (layout->fit.memory)
        return fit_command(layout, kind, output);
    if (engines_include_llama_cpp(layout))
        return command_on(llama_cpp_command(kind), output);
    if (job_writes_folder(layout, output))
        return command_on(folder_command(layout->engines, kind), output);
    return command_on(inspect, output);
}

char *job_manifest_command(const char *manifest)
{
    return command_on((NextCommand){"quantplan run", NULL}, manifest);
}
