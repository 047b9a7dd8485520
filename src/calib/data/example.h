/* What a record of a data set holds, in whichever of the common layouts: a text or a chat. */
#pragma once

#include "base/json.h"
#include "base/status.h"

/* An empty record has neither text nor messages. */
typedef struct {
    json_t *text;     /* a string */
    json_t *messages; /* see messages.h */
    json_t *tools;    /* a list, or NULL */
    bool is_pair;     /* the record had a prompt and an answer, and no roles of its own */
} Example;

/* Whether the record is an object with keys that example_read knows, or a list of messages. */
bool example_has_layout(const json_t *record);

/* A refusal does not say where the record is. */
bool example_read(Example *example, const json_t *record, GError **error);

void example_clear(Example *example);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Example, example_clear)
