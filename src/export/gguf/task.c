#include "export/gguf/task.h"

#include "base/embedded.h"
#include "export/gguf/tensor_table.h"
#include "export/gguf/tokenizer/chat_template.h"
#include "hub/hub_id.h"
#include "model/views/transforms.h"

#include <string.h>

#define MODULES "modules.json"

enum { MAX_LABELS = 1 << 16 };

/* sentence-transformers' modes, with the flag that stood for each before its version 5. */
static const struct {
    const char *mode;
    const char *flag;
    Pooling pooling;
} modes[] = {
    {"mean", "pooling_mode_mean_tokens", POOLING_MEAN},
    {"cls", "pooling_mode_cls_token", POOLING_CLS},
    {"lasttoken", "pooling_mode_lasttoken", POOLING_LAST},
    {"max", "pooling_mode_max_tokens", POOLING_NONE},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", POOLING_NONE},
    {"weightedmean", "pooling_mode_weightedmean_tokens", POOLING_NONE},
};

static bool read_pooling(ModelTask *task, Export *export, JsonSettings *settings, GError **error)
{
    const json_t *named = settings_get(settings, "pooling_mode");
    g_autoptr(GString) chosen = g_string_new(NULL);
    size_t count = 0;
    task->pooling = named ? POOLING_NONE : POOLING_MEAN;
    for (size_t i = 0; i < G_N_ELEMENTS(modes); i++) {
        bool is_named = list_has_text(named, modes[i].mode) ||
                        g_strcmp0(json_string_value(named), modes[i].mode) == 0;
        if (!is_named && (named || !settings_flag(settings, modes[i].flag, false)))
            continue;
        g_string_append_printf(chosen, "%s%s", count++ ? " and " : "", modes[i].mode);
        task->pooling = modes[i].pooling;
    }
    if (count > 1 || task->pooling == POOLING_NONE)
        return status_fail(error,
                           "%s: the pooling is %s, and llama.cpp pools only by one of mean, cls "
                           "and lasttoken; " GGUF_OTHER_FORMAT,
                           settings->path, count ? chosen->str : "not known");
    if (task->pooling != POOLING_LAST && !settings_flag(settings, "include_prompt", true))
        settings_warn(export->warnings, "prompt-pooled", settings, "include_prompt",
                      "llama.cpp pools every token, so a text that is given "
                      "a prompt gets another embedding");
    return settings_ok(settings, error);
}

static int64_t read_token_id(JsonSettings *settings, const char *key, bool required)
{
    const json_t *value = settings_get(settings, key);
    if (json_is_integer(value) && json_integer_value(value) >= 0)
        return json_integer_value(value);
    if (value || required)
        settings_refuse(settings, key, "it must be a token's id; correct it");
    return NO_TOKEN;
}

static bool read_module(ModelTask *task, Export *export, bool takes_dense, const char *list_path,
                        const json_t *module, GError **error)
{
    static const char *const harmless[] = {"Transformer", "Normalize", "Dropout", NULL};
    const char *type = member_text(module, "type");
    const char *folder = member_text(module, "path");
    if (!type || !folder || (*folder && !hub_path_is_safe(folder)))
        return status_fail(error,
                           "%s: each module needs a type, and a path within the model's folder; "
                           "correct it",
                           list_path);
    const char *kind = strrchr(type, '.') ? strrchr(type, '.') + 1 : type;
    if (g_strv_contains(harmless, kind))
        return true;
    if (takes_dense && g_str_equal(kind, "Dense") && task->pooling != POOLING_NONE &&
        task->dense_count < MAX_DENSE_MODULES) {
        task->dense_folders[task->dense_count++] = export_keep(export, g_strdup(folder));
        return true;
    }
    bool pools = g_str_equal(kind, "Pooling");
    if (!pools && !g_str_equal(kind, "LogitScore"))
        return status_fail(error,
                           "%s: the model's result comes from a %s module, which llama.cpp would "
                           "not run; " GGUF_OTHER_FORMAT,
                           list_path, kind);

    g_autofree char *name = g_build_filename(folder, "config.json", NULL);
    g_autoptr(JsonSettings) settings = settings_read(export->model, name, error);
    if (!settings)
        return false;
    if (!settings->values)
        return status_fail(error,
                           "%s: is missing, and " MODULES " lists its module; copy it from the "
                           "original model%s",
                           settings->path,
                           pools ? ", or write {\"pooling_mode\": \"MODE\"} there, with the mean, "
                                   "cls or lasttoken that the model's card names"
                                 : "");
    if (pools)
        return read_pooling(task, export, settings, error);
    task->reranks = true;
    task->true_token = read_token_id(settings, "true_token_id", true);
    task->false_token = read_token_id(settings, "false_token_id", false);
    return settings_ok(settings, error);
}

/* modules.json is sentence-transformers' list of the steps from a text to its result. */
static bool read_modules(ModelTask *task, Export *export, const Architecture *architecture,
                         GError **error)
{
    g_autoptr(GBytes) contents = NULL;
    if (!model_read_file(export->model, MODULES, &contents, error))
        return false;
    if (!contents)
        return true;
    g_autofree char *path = model_file_path(export->model, MODULES);
    g_autoptr(json_t) modules = json_scan_file(path, contents, error);
    if (!modules)
        return false;
    if (!json_is_array(modules))
        return status_fail(error, "%s: must be a list of modules; correct it", path);
    const char *condition = member_text(architecture->description, "dense_modules");
    bool takes_dense = condition && settings_hold(architecture->config, condition);
    for (size_t i = 0; i < json_array_size(modules); i++)
        if (!read_module(task, export, takes_dense, path, json_array_get(modules, i), error))
            return false;

    g_autoptr(JsonSettings) usage =
        settings_read(export->model, "config_sentence_transformers.json", error);
    if (!usage)
        return false;
    const char *prompt = member_text(settings_get(usage, "prompts"),
                                     settings_text(usage, "default_prompt_name", ""));
    if (prompt && *prompt && task->pooling != POOLING_NONE)
        warnings_add(export->warnings, "default-prompt",
                     "%s: a GGUF has no key for the default prompt; start each text with '%s'",
                     usage->path, prompt);
    return true;
}

static bool mentions(const char *text, const char *lower_case_words)
{
    g_autofree char *lower = g_ascii_strdown(text ? text : "", -1);
    return strstr(lower, lower_case_words) != NULL;
}

/* A reranker's files look like those of a model that generates, so only its name and its card tell
 * its family. */
static bool is_of_family(const Model *model, const ModelCard *card, const char *family)
{
    g_autofree char *heading = g_strconcat("# ", family, NULL);
    g_autoptr(json_t) bases = model_card_values(card, "base_model");
    return mentions(model->name, family) || mentions(card->text, heading) ||
           mentions(member_text(model->config, "_name_or_path"), family) ||
           mentions(json_string_value(json_array_get(bases, 0)), family);
}

static bool is_tagged_as_reranker(const ModelCard *card)
{
    return g_strcmp0(member_text(card->front_matter, "pipeline_tag"), "text-ranking") == 0;
}

/* sentence-transformers leaves one of these keys in the config of a cross-encoder that it saves. */
static bool is_cross_encoder(const Model *model, const ModelCard *card)
{
    return json_object_get(model->config, "sbert_ce_default_activation_function") ||
           json_object_get(model->config, "sentence_transformers") || is_tagged_as_reranker(card) ||
           is_of_family(model, card, "cross-encoder") || is_of_family(model, card, "rerank");
}

static const json_t *reranker_of(const Architecture *architecture)
{
    bool classifies = json_is_true(architecture_part(architecture, "classifies"));
    return classifies ? architecture_part(architecture, "reranker") : NULL;
}

/* An encoder's head is in its description's tensors, which depend on the number of "labels". */
static bool count_labels(ModelTask *task, const Export *export, const Architecture *architecture,
                         GError **error)
{
    const View *view = task->classifier->view;
    if (view->shape.rank != 2 || view->rows == 0 || view->rows > MAX_LABELS)
        return status_fail(
            error, "%s: %s is %s, but must have a row for each of up to %d labels; check the file",
            export->model->path, task->classifier->name, shape_text(&view->shape).text, MAX_LABELS);
    json_object_set_new(architecture->config->values, "labels",
                        json_integer((json_int_t)view->rows));
    task->pooling = POOLING_RANK;
    return true;
}

bool task_find(ModelTask *task, Export *export, const Architecture *architecture,
               const ModelCard *card, GError **error)
{
    const Model *model = export->model;
    const char *encoder_head = member_text(architecture->description, "classifier");
    if (encoder_head)
        json_object_del(architecture->config->values, "labels");
    *task =
        (ModelTask){.classifier = model_find(model, encoder_head ? encoder_head : "score.weight"),
                    .true_token = NO_TOKEN,
                    .false_token = NO_TOKEN};
    if (model_class_matches(model->config, "ForTokenClassification$"))
        return status_fail(
            error,
            "%s: labels each token, and llama.cpp labels only whole texts; " GGUF_OTHER_FORMAT,
            model->path);
    if (!read_modules(task, export, architecture, error))
        return false;
    if (encoder_head && task->classifier) {
        task->reranks = false;
        task->scores_pairs = is_cross_encoder(model, card);
        return count_labels(task, export, architecture, error);
    }
    if (task->pooling != POOLING_NONE && !task->classifier) {
        task->reranks = false;
        return true;
    }

    const json_t *reranker = reranker_of(architecture);
    if (task->classifier && !reranker)
        return status_fail(error,
                           "%s: is a classifier (it has %s), and llama.cpp runs no classifier on a "
                           "%s model; " GGUF_OTHER_FORMAT,
                           model->path, task->classifier->name, architecture->name);
    bool tagged = is_tagged_as_reranker(card);
    if (!reranker) {
        if (task->reranks || tagged)
            warnings_add(export->warnings, "reranker-not-run",
                         "%s: is a reranker, and llama.cpp's --rerank does not run %s models; "
                         "score by the logits of the file's answer",
                         model->path, architecture->name);
        task->reranks = false;
        return true;
    }
    bool of_family = is_of_family(model, card, member_text(reranker, "family"));
    task->reranks |= of_family || (tagged && !task->classifier);
    task->assumes_prompt = !of_family;
    if (task->reranks || task->classifier)
        task->pooling = POOLING_RANK;
    return true;
}

/* A new array with the names of a classifier's labels. */
static GPtrArray *read_labels(JsonSettings *config, uint64_t count)
{
    GPtrArray *labels = g_ptr_array_new_with_free_func(g_free);
    const json_t *names = settings_get_typed(config, "id2label", JSON_OBJECT);
    for (unsigned row = 0; row < count; row++) {
        const char *name = member_text(names, text_short("%u", row).text);
        g_ptr_array_add(labels, name ? g_strdup(name) : g_strdup_printf("LABEL_%u", row));
    }
    return labels;
}

static void set_labels(Export *export, const GPtrArray *labels)
{
    g_autofree GgufString *texts = g_new(GgufString, labels->len);
    for (guint i = 0; i < labels->len; i++)
        texts[i] = (GgufString){labels->pdata[i], strlen(labels->pdata[i])};
    gguf_set_strings(export->metadata, export_arch_key(export, "classifier.output_labels"), texts,
                     labels->len);
}

static void add_head(Export *export, const char *source_name, const View *view,
                     const GPtrArray *labels)
{
    export_add_tensor(export, (ExportTensor){.source_name = source_name,
                                             .name = GGUF_CLASSIFIER,
                                             .view = view,
                                             .fixed_reason = "classifier"});
    set_labels(export, labels);
}

/* BERT tells the two texts of a pair apart by their token types, and llama.cpp gives every token
 * the first. A reranker then takes the document for more of the query, and often misses the best
 * one. With the mean of the two types' rows it ranks far more as it was trained to. */
static void settle_token_types(const ModelTask *task, Export *export, JsonSettings *config)
{
    /* RoBERTa has a second separator instead. */
    if (export->only_to_run ||
        gguf_get_bool(export->metadata, "tokenizer.ggml.add_sep_token", false))
        return;
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *types = &export->tensors[i];
        if (!g_str_equal(types->name, "token_types.weight") || types->view->rows != 2)
            continue;
        if (task->scores_pairs)
            types->view = export_keep(export, view_new_mean_rows(types->view));
        settings_warn(
            export->warnings, "one-token-type", config, "type_vocab_size",
            task->scores_pairs
                ? "llama.cpp gives the query and the document one token type, so the file "
                  "has the mean of the two; close documents may change places"
                : "llama.cpp gives every token the first type, so a single text has the "
                  "model's own scores and a pair of texts does not");
    }
}

/* llama.cpp gives an encoder's scores as they are, so any kind of problem converts. */
static bool describe_encoder_head(const ModelTask *task, Export *export,
                                  const Architecture *architecture, GError **error)
{
    JsonSettings *config = architecture->config;
    g_autoptr(GPtrArray) labels = read_labels(config, task->classifier->view->rows);
    set_labels(export, labels);

    const char *key = member_text(architecture->description, "classifier_pooling");
    if (key) {
        const char *mode = settings_text(config, key, "");
        bool is_mean = g_str_equal(mode, "mean");
        if (!is_mean && !g_str_equal(mode, "cls"))
            settings_refuse(config, key, "it must be cls or mean; correct it");
        gguf_set_u32(export->metadata, export_arch_key(export, "classifier.pooling_type"),
                     is_mean ? POOLING_MEAN : POOLING_CLS);
    }
    settle_token_types(task, export, config);
    return settings_ok(config, error);
}

/* llama.cpp ends a decoder's classifier with a softmax, which would make a single score 1 for every
 * text. Beside a row of zeros it gives that score's sigmoid, as transformers' pipeline does. */
static bool add_classifier(const ModelTask *task, Export *export, const Architecture *architecture,
                           GError **error)
{
    JsonSettings *config = architecture->config;
    const View *view = task->classifier->view;
    if (view->shape.rank != 2 || view->rows == 0 || view->rows > MAX_LABELS ||
        view->type->kind != TYPE_KIND_FLOAT ||
        view->columns != settings_count(config, "hidden_size"))
        return status_fail(error,
                           "%s: %s is %s, but must be floats with a row of hidden_size for each of "
                           "up to %d labels; check the file",
                           export->model->path, task->classifier->name,
                           shape_text(&view->shape).text, MAX_LABELS);
    static const char exclusive[] = "single_label_classification";
    const char *problem = settings_text(config, "problem_type", exclusive);
    if (view->rows == 1 && g_str_equal(problem, "regression"))
        settings_refuse(config, "problem_type",
                        "llama.cpp gives only the sigmoid of a score; " GGUF_OTHER_FORMAT);
    if (view->rows > 1 && !g_str_equal(problem, exclusive))
        settings_refuse(config, "problem_type",
                        "llama.cpp makes the scores of the labels add up to 1; " GGUF_OTHER_FORMAT);

    g_autoptr(GPtrArray) labels = read_labels(config, view->rows);
    if (view->rows == 1) {
        warnings_add(export->warnings, "sigmoid-score",
                     "%s: has one label, and llama.cpp gives the sigmoid of its score; for the "
                     "score itself, as of a reward model, take log(p / (1 - p))",
                     export->model->path);
        g_ptr_array_add(labels, g_strconcat("not ", labels->pdata[0], NULL));
        view = export_keep(export, view_new_two_rows(view, 0, VIEW_ZERO_ROW));
    }
    add_head(export, task->classifier->name, view, labels);
    return settings_ok(config, error);
}

/* A reranker's classifier is the output layer's two rows for its answers, "yes" and "no". */
static bool add_answer_rows(const ModelTask *task, Export *export, const Architecture *architecture,
                            const Vocabulary *vocabulary, GError **error)
{
    const json_t *words = json_object_get(reranker_of(architecture), "answers");
    int64_t ids[] = {task->true_token, task->false_token};
    bool by_word = task->true_token == NO_TOKEN;
    g_autoptr(GPtrArray) labels = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < G_N_ELEMENTS(ids); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        if (by_word)
            ids[i] = vocabulary_find(vocabulary, word);
        if (ids[i] >= vocabulary->count || (by_word && ids[i] == NO_TOKEN))
            return status_fail(error,
                               "%s: is a reranker, but its vocabulary has no token for the answer "
                               "'%s'; use the tokenizer that came with these weights",
                               export->model->path, word);
        g_ptr_array_add(labels, g_strdup(word));
    }
    const View *output = NULL;
    for (size_t i = 0; i < export->tensor_count; i++) {
        const ExportTensor *tensor = &export->tensors[i];
        if (g_str_equal(tensor->name, GGUF_OUTPUT) ||
            (!output && g_str_equal(tensor->name, GGUF_EMBEDDING)))
            output = tensor->view;
    }
    uint64_t second = ids[1] == NO_TOKEN ? VIEW_ZERO_ROW : (uint64_t)ids[1];
    View *rows = export_keep(export, view_new_two_rows(output, (uint64_t)ids[0], second));
    add_head(export, GGUF_CLASSIFIER, rows, labels);
    return true;
}

bool task_export(const ModelTask *task, Export *export, const Architecture *architecture,
                 const Vocabulary *vocabulary, GError **error)
{
    if (task->pooling != POOLING_NONE)
        gguf_set_u32(export->metadata, export_arch_key(export, "pooling_type"), task->pooling);
    if (task->reranks)
        chat_template_set(export->metadata, GGUF_RERANK_TEMPLATE,
                          member_text(reranker_of(architecture), "prompt"));
    if (task->reranks && task->assumes_prompt)
        warnings_add(export->warnings, "reranker-prompt",
                     "%s: is a reranker, and is given Qwen3-Reranker's prompt; if it was trained "
                     "on another, run llama.cpp with --override-kv " GGUF_CHAT_TEMPLATE
                     "." GGUF_RERANK_TEMPLATE "=str:PROMPT",
                     export->model->path);
    if (task->only_body)
        return true;
    if (!dense_modules_export(export, architecture, task->dense_folders, task->dense_count, error))
        return false;
    if (task->classifier && architecture_part(architecture, "classifier"))
        return describe_encoder_head(task, export, architecture, error);
    if (task->classifier)
        return add_classifier(task, export, architecture, error);
    return !task->reranks || add_answer_rows(task, export, architecture, vocabulary, error);
}

bool task_is_encoder(const GgufMetadata *metadata)
{
    g_autoptr(json_t) kinds = embedded_json("model_kinds.json");
    g_autofree char *name = gguf_get_string(metadata, "general.architecture");
    return name && list_has_text(json_object_get(json_object_get(kinds, "gguf"), "encoder"), name);
}

bool task_is_bidirectional(const GgufMetadata *metadata)
{
    g_autofree char *key = gguf_arch_key(metadata, "attention.causal");
    return !gguf_get_bool(metadata, key, !task_is_encoder(metadata));
}

bool task_is_pooled(const GgufMetadata *metadata)
{
    if (task_is_bidirectional(metadata))
        return true;
    return gguf_arch_count(metadata, "pooling_type", 0, POOLING_NONE) != POOLING_NONE &&
           !gguf_find(metadata, GGUF_CHAT_TEMPLATE "." GGUF_RERANK_TEMPLATE);
}
