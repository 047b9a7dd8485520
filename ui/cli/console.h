/* What the batch commands print beside their results: messages, tables and JSON. */
#pragma once

#include "base/shape.h"
#include "base/status.h"
#include "model/model.h"

/* Each prints a line, with users' text made safe for a terminal. */
void console_line(const char *format, ...) G_GNUC_PRINTF(1, 2);    /* on standard output */
void console_message(const char *format, ...) G_GNUC_PRINTF(1, 2); /* on standard error */
void console_warnings(const GPtrArray *warnings);

/* The line that opens a report on a model. */
void console_model(const Model *model);

/* Columns are sized to their contents. A heading that starts with '>' aligns its column right. */
typedef struct Table Table;
Table *table_new(const char *const *headings); /* ended by NULL */
void table_add(Table *table, const char *cell);
void table_print(Table *table); /* and frees it */

/* Prints the object and releases it. */
void console_json(json_t *object);
json_t *console_json_text(const char *text); /* null for NULL; never fails on bad UTF-8 */
json_t *console_json_number(double number);  /* null unless finite */
json_t *console_json_shape(const Shape *shape);
json_t *console_json_texts(const GPtrArray *texts);
/* Gives a report the lists "warnings" and "warning_ids", in the same order, and returns it. */
json_t *console_json_warnings(json_t *report, const GPtrArray *warnings);
