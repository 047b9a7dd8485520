#include "cli/console.h"

#include <math.h>
#include <stdio.h>

G_GNUC_PRINTF(2, 0) static void print_safely(FILE *stream, const char *format, va_list arguments)
{
    g_autofree char *line = g_strdup_vprintf(format, arguments);
    g_autofree char *safe = text_printable(line);
    fprintf(stream, "%s\n", safe);
}

void console_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_safely(stdout, format, arguments);
    va_end(arguments);
}

void console_message(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_safely(stderr, format, arguments);
    va_end(arguments);
}

void console_warnings(const GPtrArray *warnings)
{
    for (guint i = 0; i < warnings->len; i++)
        console_message("warning: %s", warning_at(warnings, i)->text);
}

void console_model(const Model *model)
{
    g_autofree char *kind =
        model->architecture ? g_strconcat(model->architecture, ", ", NULL) : g_strdup("");
    console_line("%s%s: %s%s weights, %s, %s", model->name, model->synthetic ? " (synthetic)" : "",
                 kind, text_count(model->weight_count).text, model_main_stored_type(model)->name,
                 text_bytes(model->weight_bytes).text);
}

struct Table {
    const char *const *headings;
    size_t columns;
    GPtrArray *cells;
};

Table *table_new(const char *const *headings)
{
    Table *table = g_new(Table, 1);
    *table =
        (Table){headings, g_strv_length((char **)headings), g_ptr_array_new_with_free_func(g_free)};
    for (; *headings; headings++)
        table_add(table, *headings + (**headings == '>'));
    return table;
}

void table_add(Table *table, const char *cell)
{
    g_ptr_array_add(table->cells, text_printable(cell));
}

void table_print(Table *table)
{
    g_autofree int *widths = g_new0(int, table->columns);
    for (guint i = 0; i < table->cells->len; i++) {
        int width = text_width(table->cells->pdata[i]);
        widths[i % table->columns] = MAX(widths[i % table->columns], width);
    }
    g_autoptr(GString) line = g_string_new(NULL);
    for (guint i = 0; i < table->cells->len; i++) {
        const char *cell = table->cells->pdata[i];
        size_t column = i % table->columns;
        int padding = widths[column] - text_width(cell);
        int before = *table->headings[column] == '>' ? padding : 0;
        g_string_append_printf(line, "%*s%s%*s  ", before, "", cell, padding - before, "");
        if (column + 1 == table->columns) {
            puts(g_strchomp(line->str));
            g_string_truncate(line, 0);
        }
    }
    g_ptr_array_unref(table->cells);
    g_free(table);
}

void console_json(json_t *object)
{
    /* Twelve digits leave out the last ones, which depend on the order that threads add in. */
    json_dumpf(object, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    putchar('\n');
    json_decref(object);
}

json_t *console_json_text(const char *text)
{
    g_autofree char *valid = text ? g_utf8_make_valid(text, -1) : NULL;
    return valid ? json_string(valid) : json_null();
}

json_t *console_json_number(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

json_t *console_json_shape(const Shape *shape)
{
    json_t *dims = json_array();
    for (unsigned i = 0; i < shape->rank; i++)
        json_array_append_new(dims, json_integer((json_int_t)shape->dims[i]));
    return dims;
}

json_t *console_json_texts(const GPtrArray *texts)
{
    json_t *array = json_array();
    for (guint i = 0; i < texts->len; i++)
        json_array_append_new(array, console_json_text(texts->pdata[i]));
    return array;
}

json_t *console_json_warnings(json_t *report, const GPtrArray *warnings)
{
    json_t *texts = json_array(), *ids = json_array();
    for (guint i = 0; i < warnings->len; i++) {
        json_array_append_new(texts, console_json_text(warning_at(warnings, i)->text));
        json_array_append_new(ids, console_json_text(warning_at(warnings, i)->id));
    }
    json_object_set_new(report, "warnings", texts);
    json_object_set_new(report, "warning_ids", ids);
    return report;
}
