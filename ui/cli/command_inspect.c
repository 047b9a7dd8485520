#include "cli/commands.h"
#include "cli/console.h"

enum { LONGEST_VALUE_SHOWN = 60 };

static const char *format_name(const Model *model)
{
    if (model->format)
        return model->format->name;
    return model->metadata ? "gguf" : "safetensors";
}

static void print_json(const Model *model)
{
    json_t *tensors = json_array();
    for (const Tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++)
        json_array_append_new(tensors, json_pack("{ss so ss sI}", "name", tensor->name, "shape",
                                                 console_json_shape(&tensor->view->shape), "type",
                                                 tensor->view->stored_type->name, "bytes",
                                                 (json_int_t)view_stored_bytes(tensor->view)));
    json_t *files = json_array();
    uint64_t file_bytes = 0;
    for (guint i = 0; i < model->inputs->len; i++) {
        const Input *input = model->inputs->pdata[i];
        json_array_append_new(files, console_json_text(input->path));
        file_bytes += input->size;
    }
    json_t *report = json_pack("{so so sb ss so sI sI so}", "model", console_json_text(model->name),
                               "architecture", console_json_text(model->architecture), "synthetic",
                               model->synthetic, "format", format_name(model), "files", files,
                               "bytes", (json_int_t)(file_bytes ? file_bytes : model->weight_bytes),
                               "weights", (json_int_t)model->weight_count, "tensors", tensors);
    console_json(console_json_warnings(report, model->warnings));
}

static void print_metadata(const GgufMetadata *metadata, bool whole)
{
    static const char *const headings[] = {"Key", "Value", NULL};
    Table *table = table_new(headings);
    for (guint i = 0; i < metadata->fields->len; i++) {
        const GgufField *field = metadata->fields->pdata[i];
        g_autofree char *value = gguf_field_describe(field);
        g_autofree char *shown = text_printable(value);
        if (!whole && g_utf8_strlen(shown, -1) > LONGEST_VALUE_SHOWN)
            g_strlcpy(g_utf8_offset_to_pointer(shown, LONGEST_VALUE_SHOWN - 3), "...", 4);
        table_add(table, field->key);
        table_add(table, shown);
    }
    table_print(table);
    console_line("%s", "");
}

static void print_tensors(const Model *model)
{
    static const char *const headings[] = {"Tensor", "Shape", "Type", ">Size", NULL};
    Table *table = table_new(headings);
    for (const Tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++) {
        table_add(table, tensor->name);
        table_add(table, shape_text(&tensor->view->shape).text);
        table_add(table, tensor->view->stored_type->name);
        table_add(table, text_bytes(view_stored_bytes(tensor->view)).text);
    }
    table_print(table);
    console_line("%s", "");
}

bool command_inspect(const Arguments *arguments, GError **error)
{
    g_autoptr(Model) model = model_open(arguments->operands[0], error);
    if (!model)
        return false;
    console_warnings(model->warnings);
    if (arguments->flags[FLAG_JSON]) {
        print_json(model);
        return true;
    }
    if (!arguments->flags[FLAG_QUIET]) {
        if (model->metadata)
            print_metadata(model->metadata, arguments->flags[FLAG_VERBOSE]);
        print_tensors(model);
    }
    console_model(model);
    if (model->inputs->len > 0)
        console_line("%zu tensor%s in %u file%s (%s)", model->tensor_count,
                     text_plural(model->tensor_count), model->inputs->len,
                     text_plural(model->inputs->len), format_name(model));
    return true;
}
