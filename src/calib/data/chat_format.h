/* Writes a chat as a model reads it: through its chat template, or else as plain lines. */
#pragma once

#include "calib/data/example.h"
#include "container/gguf/metadata.h"

typedef struct ChatFormat ChatFormat;

/* Borrows a GGUF's metadata, and parses the template only when a chat needs it. */
ChatFormat *chat_format_new(const GgufMetadata *metadata);
void chat_format_free(ChatFormat *format);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ChatFormat, chat_format_free)

/* Whether chats go through a template, which marks where each starts and ends. */
bool chat_format_has_template(const ChatFormat *format);

/* Appends the example's messages. The error is a JINJA_ERROR, and says why the template failed. */
bool chat_format_write(ChatFormat *format, const Example *example, GString *text, GError **error);
