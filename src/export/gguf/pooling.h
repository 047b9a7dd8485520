/* How a model makes one vector of a text's hidden states. */
#pragma once

/* Numbered as in llama.cpp. POOLING_RANK adds a classifier's head. */
typedef enum { POOLING_NONE, POOLING_MEAN, POOLING_CLS, POOLING_LAST, POOLING_RANK } Pooling;
