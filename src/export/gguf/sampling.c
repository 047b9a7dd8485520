#include "export/gguf/sampling.h"

#include "export/settings.h"

#include <math.h>

/* Of two settings for one key, the later wins. Those that transformers lacks are llama.cpp's. */
static const struct {
    const char *setting;
    const char *key;
    bool whole;
} samplers[] = {
    {"top_k", "top_k", true},
    {"top_p", "top_p", false},
    {"min_p", "min_p", false},
    {"xtc_probability", "xtc_probability", false},
    {"xtc_threshold", "xtc_threshold", false},
    {"temperature", "temp", false},
    {"penalty_last_n", "penalty_last_n", true},
    {"repetition_penalty", "penalty_repeat", false},
    {"penalty_repeat", "penalty_repeat", false},
    {"mirostat", "mirostat", true},
    {"mirostat_tau", "mirostat_tau", false},
    {"mirostat_eta", "mirostat_eta", false},
};

bool sampling_export(Export *export, GError **error)
{
    const Model *model = export->model;
    g_autoptr(JsonSettings) settings = settings_read(model, "generation_config.json", error);
    if (!settings)
        return false;
    /* Older models have these settings in config.json, where they count only if it samples. */
    if (!settings->values && json_is_true(json_object_get(model->config, "do_sample"))) {
        settings_free(settings);
        settings = settings_new(model, "config.json", json_incref(model->config));
    }

    for (size_t i = 0; i < G_N_ELEMENTS(samplers); i++) {
        const json_t *value = settings_get(settings, samplers[i].setting);
        if (!value)
            continue;
        double number = json_number_value(value);
        ShortText key = text_short("general.sampling.%s", samplers[i].key);
        if (!json_is_number(value) || fabs(number) > INT32_MAX ||
            (samplers[i].whole && number != floor(number)))
            settings_refuse(settings, samplers[i].setting, "it must be a %snumber; correct it",
                            samplers[i].whole ? "whole " : "");
        else if (samplers[i].whole)
            gguf_set_i32(export->metadata, key.text, (int32_t)number);
        else
            gguf_set_f32(export->metadata, key.text, (float)number);
    }
    const char *sequence = settings_text(settings, "sequence", NULL);
    if (sequence)
        gguf_set_string(export->metadata, "general.sampling.sequence", sequence);
    /* llama.cpp is greedy at a temperature of 0. */
    if (!settings_flag(settings, "do_sample", true))
        gguf_set_f32(export->metadata, "general.sampling.temp", 0);
    return settings_ok(settings, error);
}
