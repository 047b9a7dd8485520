/* Usage: render_template FILE
 *
 * FILE has a JSON list of jobs, and the answer is a list of {"text"} or {"error", "rejected"}.
 * A job {"template", "variables"} runs Jinja. A job {"template", "record", "bos", "eos"} writes a
 * data set's chat as calibration would. */
#include "calib/data/chat_format.h"
#include "nn/jinja/jinja.h"

#include <string.h>

static bool write_record(const json_t *job, GString *text, GError **error)
{
    const char *bos = member_text(job, "bos"), *eos = member_text(job, "eos");
    const GgufString tokens[] = {{bos, strlen(bos)}, {eos, strlen(eos)}};
    g_autoptr(GgufMetadata) metadata = gguf_metadata_new();
    gguf_set_string(metadata, "tokenizer.chat_template", member_text(job, "template"));
    gguf_set_strings(metadata, "tokenizer.ggml.tokens", tokens, G_N_ELEMENTS(tokens));
    gguf_set_u32(metadata, "tokenizer.ggml.bos_token_id", 0);
    gguf_set_u32(metadata, "tokenizer.ggml.eos_token_id", 1);
    g_autoptr(ChatFormat) format = chat_format_new(metadata);
    g_auto(Example) example = {0};
    return example_read(&example, json_object_get(job, "record"), error) &&
           chat_format_write(format, &example, text, error);
}

static bool render(const json_t *job, GString *text, GError **error)
{
    if (json_object_get(job, "record"))
        return write_record(job, text, error);
    g_autoptr(Jinja) template = jinja_parse(member_text(job, "template"), error);
    return template && jinja_render(template, json_object_get(job, "variables"), text, error);
}

int main(int count, char **words)
{
    g_autoptr(json_t) jobs = count == 2 ? json_load_file(words[1], JSON_ALLOW_NUL, NULL) : NULL;
    if (!jobs)
        return 2;
    g_autoptr(json_t) answers = json_array();
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        g_autoptr(GString) text = g_string_new(NULL);
        g_autoptr(GError) error = NULL;
        if (render(json_array_get(jobs, i), text, &error))
            json_array_append_new(answers, json_pack("{ss%}", "text", text->str, text->len));
        else
            json_array_append_new(answers,
                                  json_pack("{ss sb}", "error", error->message, "rejected",
                                            g_error_matches(error, JINJA_ERROR, JINJA_REJECTED)));
    }
    return json_dumpf(answers, stdout, 0) != 0;
}
