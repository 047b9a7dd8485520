#include "plan/layout/engines.h"

#include "base/embedded.h"
#include "base/json.h"
#include "plan/layout/model_kind.h"

#include <string.h>

#define LLAMA_CPP "llama.cpp"
#define OLLAMA "Ollama"
#define COMFYUI_GGUF "ComfyUI-GGUF"

/* `engines` maps each name to such an object. Either member may be missing. */
static void add_engine(json_t *engines, const char *name, const char *release, const char *remark)
{
    json_object_set_new(engines, name,
                        json_pack("{ss* ss*}", "release", release, "remark", remark));
}

/* What decides whether an engine loads a GGUF. */
typedef struct {
    char *architecture;
    char *pre_tokenizer; /* or NULL */
    GString *lines;      /* which the patterns of engines.json are matched against */
} GgufDescription;

static void description_clear(GgufDescription *description)
{
    g_free(description->architecture);
    g_free(description->pre_tokenizer);
    g_string_free(description->lines, TRUE);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GgufDescription, description_clear)

/* Whether the period of the sliding window leaves it to all of the blocks, or to none. */
static bool has_one_kind_of_layer(const GgufMetadata *metadata, const char *architecture)
{
    g_autofree char *key = g_strconcat(architecture, ".attention.sliding_window_pattern", NULL);
    g_autofree char *blocks_key = g_strconcat(architecture, ".block_count", NULL);
    uint64_t period = gguf_get_count(metadata, key, 0);
    return period == 1 || period > gguf_get_count(metadata, blocks_key, 0);
}

static void describe_keys(GString *lines, const GgufMetadata *metadata)
{
    for (guint i = 0; i < metadata->fields->len; i++) {
        const GgufField *field = metadata->fields->pdata[i];
        g_autofree char *value = gguf_field_describe(field);
        g_string_append_printf(lines, "%s=%.*s\n", field->key, (int)strcspn(value, "\n"), value);
    }
}

static GgufDescription describe_gguf(const Layout *layout)
{
    const GgufMetadata *metadata = layout->metadata;
    char *architecture = gguf_get_string(metadata, "general.architecture");
    if (!architecture)
        architecture = g_strdup("unknown");
    char *pre_tokenizer = NULL;
    if (layout_uses_pre_tokenizer(layout))
        pre_tokenizer = gguf_get_string(metadata, "tokenizer.ggml.pre");

    GString *lines = g_string_new(NULL);
    describe_keys(lines, metadata);
    if (layout->projector)
        describe_keys(lines, layout->projector->metadata);
    for (size_t i = 0; i < layout->count; i++) {
        const ExportTensor *tensor = &layout->catalog->tensors[i];
        const char *type = layout->tensors[i].type->name;
        g_string_append_printf(lines, "%s:tensor=%s\n", architecture, tensor->name);
        g_string_append_printf(lines, "%s:type=%s\n", architecture, type);
        if (tensor->tied)
            g_string_append_printf(lines, "%s:tied=%s\n", architecture, type);
    }
    g_string_append_printf(lines, "%s:kind=%s\n", architecture,
                           model_kind_name(model_kind(layout)));
    if (pre_tokenizer)
        g_string_append_printf(lines, "%s:pre_tokenizer=%s\n", architecture, pre_tokenizer);
    if (has_one_kind_of_layer(metadata, architecture))
        g_string_append_printf(lines, "%s:one_kind_of_layer\n", architecture);
    if (layout->shards->len > 1)
        g_string_append_printf(lines, "%s:shards\n", architecture);
    return (GgufDescription){architecture, pre_tokenizer, lines};
}

static bool has_line(const GgufDescription *description, const char *pattern)
{
    g_autofree char *anchored = g_strconcat("^", pattern, NULL);
    return g_regex_match_simple(anchored, description->lines->str, G_REGEX_MULTILINE | G_REGEX_RAW,
                                0);
}

static bool is_known_by(const json_t *releases, size_t last, const char *list, const char *name)
{
    for (size_t i = 0; i <= last; i++)
        if (list_has_text(json_object_get(json_array_get(releases, i), list), name))
            return true;
    return false;
}

/* The first reason in a release's "cannot_load" that a line of the file gives, or NULL. */
static const char *find_line_obstacle(const json_t *release, const GgufDescription *file)
{
    const char *obstacle;
    json_t *patterns;
    json_object_foreach (json_object_get(release, "cannot_load"), obstacle, patterns)
        for (size_t i = 0; i < json_array_size(patterns); i++)
            if (has_line(file, json_string_value(json_array_get(patterns, i))))
                return obstacle;
    return NULL;
}

/* What a release cannot load of the file, such as "its types"; NULL if it loads it. */
static const char *find_obstacle(const json_t *releases, size_t index, const GgufDescription *file)
{
    if (!is_known_by(releases, index, "architectures", file->architecture))
        return "its architecture";
    json_t *release = json_array_get(releases, index);
    if (file->pre_tokenizer && json_object_get(release, "pre_tokenizers") &&
        !g_strv_contains(export_pre_tokenizers(), file->pre_tokenizer) &&
        !is_known_by(releases, index, "pre_tokenizers", file->pre_tokenizer))
        return "its tokenizer";
    return find_line_obstacle(release, file);
}

/* Why the file is not a model that an engine runs by itself, or NULL. */
static const char *why_not_a_model(const GgufDescription *file)
{
    if (g_str_equal(file->architecture, "clip"))
        return "a projector runs only beside its text model, with --mmproj";
    if (has_line(file, "general\\.type=adapter$"))
        return "an adapter runs only beside its base model, with --lora";
    if (g_str_equal(file->architecture, "unknown"))
        return "it names no architecture";
    if (has_line(file, ".*:tensor=(v|mm)\\."))
        return "it holds a projector's tensors beside the text model's";
    return NULL;
}

static void add_release(json_t *engines, const char *name, const json_t *release,
                        const char *obstacle_before)
{
    const char *date = member_text(release, "date");
    g_autofree char *remark = NULL;
    if (obstacle_before && date)
        remark = g_strdup_printf("%s, for %s", date, obstacle_before);
    else if (obstacle_before)
        remark = g_strdup_printf("for %s", obstacle_before);
    add_engine(engines, name, member_text(release, "release"), remark);
}

/* Whether a release of ComfyUI-GGUF takes the file for a diffusion model's text encoder. */
static bool is_text_encoder_of(const json_t *release, const GgufDescription *file)
{
    return has_line(file, member_text(release, "text_encoders")) &&
           !find_line_obstacle(release, file);
}

static void add_gguf_engines(json_t *engines, const json_t *knowledge, const Layout *layout)
{
    g_auto(GgufDescription) file = describe_gguf(layout);
    const char *why_not = why_not_a_model(&file);
    if (why_not) {
        add_engine(engines, PACKAGE, NULL, why_not);
        return;
    }

    bool is_diffusion = layout->engines & ENGINE_COMFYUI;
    const json_t *releases = json_object_get(knowledge, is_diffusion ? COMFYUI_GGUF : LLAMA_CPP);
    const char *obstacle_before = NULL;
    size_t release = 0;
    for (; release < json_array_size(releases); release++) {
        const char *obstacle = find_obstacle(releases, release, &file);
        if (!obstacle)
            break;
        obstacle_before = obstacle;
    }
    if (release == json_array_size(releases)) {
        add_engine(engines, PACKAGE, NULL,
                   text_short("no engine is known to have %s", obstacle_before).text);
        return;
    }
    if (is_diffusion) {
        add_release(engines, COMFYUI_GGUF, json_array_get(releases, release), obstacle_before);
        return;
    }
    bool has_vocabulary = gguf_find(layout->metadata, "tokenizer.ggml.model") != NULL;
    if (has_vocabulary)
        add_release(engines, LLAMA_CPP, json_array_get(releases, release), obstacle_before);
    const json_t *node = json_array_get(json_object_get(knowledge, COMFYUI_GGUF), 0);
    if (is_text_encoder_of(node, &file))
        add_release(engines, COMFYUI_GGUF, node, NULL);
    else if (!has_vocabulary)
        add_engine(engines, PACKAGE, NULL, "it has no vocabulary");
    /* llama-server does not run an encoder and a decoder together. */
    if (!has_vocabulary || has_line(&file, ".*\\.decoder_start_token_id="))
        return;

    /* Ollama only generates and embeds. Its later release runs a llama-server that is at least as
     * new as the oldest llama.cpp. */
    ModelKind kind = model_kind(layout);
    bool is_served =
        kind == MODEL_KIND_CHAT || kind == MODEL_KIND_TEXT || kind == MODEL_KIND_EMBEDDING;
    if (!is_served || release > 0)
        return;
    const json_t *ollama = json_object_get(knowledge, OLLAMA);
    const char *obstacle = find_obstacle(ollama, 0, &file);
    add_release(engines, OLLAMA, json_array_get(ollama, obstacle ? 1 : 0), obstacle);
}

static const char *later_release(const char *a, const char *b)
{
    if (!a || !b)
        return a ? a : b;
    return text_compare_naturally(a, b) < 0 ? b : a;
}

static const char *needed_release(const json_t *engine, const Layout *layout)
{
    const char *architecture = layout->catalog->model->architecture;
    const char *release = member_text(engine, "release");
    if (architecture)
        release = later_release(
            release, member_text(json_object_get(engine, "architectures"), architecture));
    for (guint i = 0; i < layout->forms->len; i++) {
        const StorageForm *form = layout->forms->pdata[i];
        if (form->users > 0)
            release = later_release(
                release, member_text(json_object_get(engine, "types"), form->storage.type->name));
    }
    return release;
}

static void add_safetensors_engines(json_t *engines, const json_t *knowledge, const Layout *layout)
{
    static const struct {
        Engine engine;
        const char *name;
    } rows[] = {
        {ENGINE_TRANSFORMERS, "transformers"},
        {ENGINE_VLLM, "vLLM"},
        {ENGINE_MLX_LM, "mlx-lm"},
        {ENGINE_AUTOAWQ, "AutoAWQ"},
        {ENGINE_COMFYUI, "ComfyUI"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        if (layout->engines & rows[i].engine)
            add_engine(engines, rows[i].name,
                       needed_release(json_object_get(knowledge, rows[i].name), layout), NULL);
    if (json_object_size(engines) == 0)
        add_engine(engines, PACKAGE, NULL, NULL);
}

static json_t *find_engines(const Layout *layout)
{
    g_autoptr(json_t) knowledge = embedded_json("engines.json");
    json_t *engines = json_object();
    if (layout->target.format->loaded_by & ENGINE_LLAMA_CPP)
        add_gguf_engines(engines, knowledge, layout);
    else
        add_safetensors_engines(engines, knowledge, layout);
    return engines;
}

json_t *engines_releases(const Layout *layout)
{
    g_autoptr(json_t) engines = find_engines(layout);
    json_t *releases = json_object();
    const char *name;
    json_t *engine;
    json_object_foreach (engines, name, engine)
        json_object_set_new(releases, name, json_pack("s?", member_text(engine, "release")));
    return releases;
}

char *engines_describe(const Layout *layout)
{
    g_autoptr(json_t) engines = find_engines(layout);
    GString *text = g_string_new(NULL);
    const char *name;
    json_t *engine;
    json_object_foreach (engines, name, engine) {
        const char *release = member_text(engine, "release");
        const char *remark = member_text(engine, "remark");
        g_string_append_printf(text, "%s%s", text->len > 0 ? ", " : "", name);
        if (release)
            g_string_append_printf(text, " %s+", release);
        if (remark)
            g_string_append_printf(text, " (%s)", remark);
    }
    return g_string_free(text, FALSE);
}

bool engines_include_llama_cpp(const Layout *layout)
{
    g_autoptr(json_t) engines = find_engines(layout);
    return json_object_get(engines, LLAMA_CPP) != NULL;
}
