#include "export/gguf/lone_encoder.h"

#include "base/embedded.h"
#include "base/input_limits.h"
#include "base/json.h"
#include "export/gguf/tensors/source_tensors.h"

static const json_t *recognise(const json_t *data, const Model *source)
{
    for (size_t i = 0; i < source->tensor_count; i++)
        if (g_str_has_prefix(source->tensors[i].name, member_text(data, "not_with")))
            return NULL;
    size_t index;
    json_t *entry;
    json_array_foreach (json_object_get(data, "models"), index, entry) {
        const json_t *names = json_object_get(entry, "known_by");
        bool has_all = true;
        for (size_t i = 0; i < json_array_size(names); i++)
            has_all &= model_find(source, json_string_value(json_array_get(names, i))) != NULL;
        if (has_all)
            return entry;
    }
    return NULL;
}

/* False if a tensor that gives a size is missing, or is not a matrix. */
static bool add_sizes(json_t *config, const json_t *data, const Model *source)
{
    const char *key;
    json_t *rule;
    json_object_foreach (json_object_get(data, "sizes"), key, rule) {
        const Tensor *tensor = model_find(source, member_text(rule, "tensor"));
        if (!tensor || tensor->view->shape.rank != 2)
            return false;
        uint64_t size =
            tensor->view->shape.dims[json_integer_value(json_object_get(rule, "dimension"))];
        json_int_t divisor = json_integer_value(json_object_get(config, member_text(rule, "over")));
        json_object_set_new(config, key, json_integer((json_int_t)size / MAX(divisor, 1)));
    }
    const json_t *count = json_object_get(data, "count");
    for (uint32_t block = 0;; block++) {
        g_autofree char *name = name_in_block(member_text(count, "tensor"), block);
        if (!model_find(source, name))
            return json_object_set_new(config, member_text(count, "key"), json_integer(block)) == 0;
    }
}

static bool unpack_files(LoneEncoder *encoder, const json_t *data, GError **error)
{
    const char *file;
    json_t *name;
    json_object_foreach (json_object_get(data, "files"), file, name) {
        const Tensor *tensor = model_find(&encoder->model, json_string_value(name));
        if (!tensor)
            continue;
        const View *view = tensor->view;
        uint64_t size = view_stored_bytes(view);
        if (!view->input || size > LIMIT_COMPANION_BYTES)
            return status_fail(error, "%s: %s must be the bytes of %s, within %s; check the file",
                               encoder->model.path, tensor->name, file,
                               text_bytes(LIMIT_COMPANION_BYTES).text);
        g_autofree char *bytes = g_malloc0(size + 1);
        if (!view_read_stored(view, 0, view->rows, bytes, error))
            return false;
        g_hash_table_insert(encoder->model.builtin_files, g_strdup(file),
                            g_bytes_new_take(g_steal_pointer(&bytes), size));
        /* The files beside this one may be other encoders'. */
        encoder->model.folder = NULL;
    }
    return true;
}

bool lone_encoder_open(LoneEncoder *encoder, const Model *source, GError **error)
{
    *encoder = (LoneEncoder){0};
    g_autoptr(json_t) data = embedded_json("lone_encoders.json");
    const json_t *entry = recognise(data, source);
    g_autoptr(json_t) config = json_deep_copy(json_object_get(entry, "config"));
    if (!config || !add_sizes(config, data, source))
        return true;
    Model *model = &encoder->model;
    *model = *source;
    model->config = g_steal_pointer(&config);
    model->architecture = g_strdup(member_text(model->config, "model_type"));
    model->builtin_files =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref);
    return unpack_files(encoder, data, error);
}

void lone_encoder_clear(LoneEncoder *encoder)
{
    json_decref(encoder->model.config);
    g_free(encoder->model.architecture);
    g_clear_pointer(&encoder->model.builtin_files, g_hash_table_unref);
}
