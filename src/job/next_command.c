/* The commands that use what a job wrote. */
#include "job/job.h"

static char *command_on(const char *command, const char *file)
{
    g_autofree char *path = g_strconcat(file[0] == '-' ? "./" : "", file, NULL);
    g_autofree char *word = text_shell_word(path);
    return g_strconcat(command, " ", word, NULL);
}

static bool generates_text(const Model *model)
{
    const char *class =
        json_string_value(json_array_get(json_object_get(model->config, "architectures"), 0));
    /* Encoder-decoders have that last suffix too, but no text model of their own. */
    return class &&
           (g_str_has_suffix(class, "ForCausalLM") || g_str_has_suffix(class, "LMHeadModel") ||
            (g_str_has_suffix(class, "ForConditionalGeneration") &&
             json_object_get(model->config, "text_config") &&
             !json_is_true(json_object_get(model->config, "is_encoder_decoder"))));
}

char *job_next_command(const Layout *layout, const char *path)
{
    g_autofree char *output = job_output_file(layout, path, 0);
    static const struct {
        ReaderFlag reader;
        const char *command;
    } servers[] = {
        {READER_VLLM, "vllm serve"},
        {READER_TRANSFORMERS, "transformers serve"},
        {READER_MLX_LM, "mlx_lm.generate --prompt Hello --model"},
    };
    if (layout->fit.memory) {
        g_autofree char *command = command_on("llama-server -m", output);
        g_autofree char *flags = footprint_flags(&layout->fit.footprint);
        return g_strconcat(command, " ", flags, NULL);
    }
    if (layout->readers & READER_LLAMA_CPP)
        return command_on("llama-cli -m", output);
    bool serves = job_writes_folder(layout, output) && generates_text(layout->catalog->model);
    for (size_t i = 0; serves && i < G_N_ELEMENTS(servers); i++)
        if (layout->readers & servers[i].reader)
            return command_on(servers[i].command, output);
    return command_on("quantplan inspect", output);
}

char *job_manifest_command(const char *manifest)
{
    return command_on("quantplan run", manifest);
}
