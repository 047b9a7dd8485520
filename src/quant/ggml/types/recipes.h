/* The one list of the types that have a BlockRecipe, from which the kernels' tables are made. */
#pragma once

#include "quant/ggml/types/iq4_nl.h"
#include "quant/ggml/types/iq4_xs.h"
#include "quant/ggml/types/mxfp4.h"
#include "quant/ggml/types/nvfp4.h"
#include "quant/ggml/types/q2_k.h"
#include "quant/ggml/types/q3_k.h"
#include "quant/ggml/types/q4_0.h"
#include "quant/ggml/types/q4_1.h"
#include "quant/ggml/types/q4_k.h"
#include "quant/ggml/types/q5_0.h"
#include "quant/ggml/types/q5_1.h"
#include "quant/ggml/types/q5_k.h"
#include "quant/ggml/types/q6_k.h"
#include "quant/ggml/types/q8_0.h"

/* A type's file defines name_recipe, name_encode and name_decode. */
#define EACH_RECIPE(ROW)                                                                           \
    ROW(TYPE_IQ4_NL, iq4_nl)                                                                       \
    ROW(TYPE_IQ4_XS, iq4_xs)                                                                       \
    ROW(TYPE_MXFP4, mxfp4)                                                                         \
    ROW(TYPE_NVFP4, nvfp4)                                                                         \
    ROW(TYPE_Q2_K, q2_k)                                                                           \
    ROW(TYPE_Q3_K, q3_k)                                                                           \
    ROW(TYPE_Q4_0, q4_0)                                                                           \
    ROW(TYPE_Q4_1, q4_1)                                                                           \
    ROW(TYPE_Q4_K, q4_k)                                                                           \
    ROW(TYPE_Q5_0, q5_0)                                                                           \
    ROW(TYPE_Q5_1, q5_1)                                                                           \
    ROW(TYPE_Q5_K, q5_k)                                                                           \
    ROW(TYPE_Q6_K, q6_k)                                                                           \
    ROW(TYPE_Q8_0, q8_0)
