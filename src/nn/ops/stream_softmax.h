/* The weights with which a sublayer attends to earlier residuals. */
#pragma once

#include "nn/graph.h"

extern const Op OP_STREAM_SOFTMAX;

/* softmax over i of query . x[i].  x: [n_stream, dim]; `name` is the whole name of query: [dim] */
Node *op_stream_softmax(Graph *graph, const char *name, Node *x, size_t n_stream);
