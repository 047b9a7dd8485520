#include "encode/cache_key.h"

#include "base/json_scan.h"
#include "quant/codec.h"

void cache_key_add_model(GChecksum *key, const Model *model)
{
    cache_key_add_files(key, (const Input *const *)model->inputs->pdata, model->inputs->len);
    cache_key_add(key, model->merged_factors->data, model->merged_factors->len * sizeof(double));
    cache_key_add_description(key, model);
}

void cache_key_add_description(GChecksum *key, const Model *model)
{
    g_autofree char *text = model->description ? json_file_text(model->description) : NULL;
    if (text)
        cache_key_add_text(key, text);
}

bool cache_key_add_export(GChecksum *key, const Export *export, GError **error)
{
    cache_key_add_model(key, export->model);
    for (guint i = 0; i < export->metadata->fields->len; i++) {
        const GgufField *field = export->metadata->fields->pdata[i];
        cache_key_add_text(key, field->key);
        cache_key_add(key, g_bytes_get_data(field->value, NULL), g_bytes_get_size(field->value));
    }
    /* Some tensors follow from settings rather than from files. */
    for (size_t i = 0; i < export->tensor_count; i++) {
        const View *view = export->tensors[i].view;
        size_t rows = view->shape.rank == 1 ? view->rows : 1;
        g_autofree float *values = g_new(float, rows * view->columns);
        if (!view_read(view, view->rows - rows, rows, values, error))
            return false;
        cache_key_add(key, values, rows * view->columns * sizeof *values);
    }
    return true;
}

void cache_key_add_encoders(GChecksum *key, const FormatTarget *target)
{
    enum { LENGTH = 1024 };
    float weights[LENGTH], importance[LENGTH], result[LENGTH];
    for (int i = 0; i < LENGTH; i++) {
        weights[i] = (float)(i * 7919 % 1009 - 504) / (float)(1 + i * 31 % 17);
        importance[i] = (float)(1 + i * 13 % 29);
    }

    SpanBuffer buffer = {0};
    for (TypeId id = TYPE_DECODED_COUNT; id < TYPE_NAMED_COUNT; id++) {
        TensorStorage storage = storage_of(target, type_get(id), &(Shape){2, {1, LENGTH}}, NULL);
        if (!storage.fits)
            continue;
        QuantizedSpan span = span_in_buffer(&buffer, &storage.scheme, LENGTH, 0, LENGTH);
        span.shared.scale = 1;
        scheme_encode(&storage.scheme, weights, &span);
        scheme_decode(&storage.scheme, &span, result);
        cache_key_add(key, result, sizeof result);
    }
    span_buffer_clear(&buffer);

    for (TypeId id = 0; id < TYPE_ENCODED_COUNT; id++) {
        for (int weighted = 0; weighted < 2; weighted++) {
            codec_encode(type_get(id), weights, 1, LENGTH, weighted ? importance : NULL, result);
            cache_key_add(key, result, type_bytes(type_get(id), LENGTH));
        }
    }
}
