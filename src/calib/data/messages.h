/* Turns of a chat, from the forms that data sets have into the one that chat templates read:
 *
 *     role                         system, user, assistant, tool, or the data's own word
 *     content                      a string, which may be empty
 *     reasoning_content, thinking  both, if there is reasoning
 *     tool_calls                   if there are any, with their arguments as objects
 *
 * A turn's other members stay, unless they are null. */
#pragma once

#include "base/json.h"
#include "base/status.h"

/* Whether the value is an object that names its speaker. */
bool messages_is_message(const json_t *value);
bool messages_is_from_assistant(const json_t *turn);

/* Appends a turn to a list of messages. An empty value adds nothing. */
bool messages_add(json_t *messages, const json_t *turn, GError **error);
/* Gives a message the reasoning that `source` has under any of the common keys. */
void messages_copy_reasoning(json_t *message, const json_t *source);
bool messages_say_nothing(const json_t *messages);

/* The object that has a tool call's name and arguments. */
json_t *messages_called_function(const json_t *call);

/* NULL, null, NaN, white space, or a list or an object with nothing in it. */
bool messages_is_empty(const json_t *value);
/* Appends JSON on one line, with numbers as people write them. */
void messages_append_json(GString *text, const json_t *value);
/* Appends a string as it is, or a number's or a flag's JSON. */
void messages_append_scalar(GString *text, const json_t *value);
/* A new reference to the value, or to the list or object that it spells if it is a string. */
json_t *messages_decode(const json_t *value);
