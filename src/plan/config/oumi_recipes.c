#include "plan/config/oumi_recipes.h"

#define GROUPS(how) .scheme = (how), .granularity = "per_group"

const OumiRecipe oumi_methods[] = {
    {"awq_q4_0", "int4", .method = "awq", GROUPS("asymmetric"), .in_gguf = "Q4_0"},
    {"awq_q4_1", "int4", .method = "awq", GROUPS("asymmetric"), .in_gguf = "Q4_1"},
    {"awq_q8_0", "int8", .method = "awq", GROUPS("asymmetric"), .in_gguf = "Q8_0"},
    {"awq_f16", .type = "F16"},
    {"bnb_4bit", "nf4", .double_quant = true},
    {"bnb_8bit", "int8", .format = "bitsandbytes"},
    {"q4_0", .type = "Q4_0"},
    {"q4_1", .type = "Q4_1"},
    {"q5_0", .type = "Q5_0"},
    {"q5_1", .type = "Q5_1"},
    {"q8_0", .type = "Q8_0"},
    {"f16", .type = "F16"},
    {"f32", .type = "F32"},
    {0},
};

const OumiRecipe oumi_schemes[] = {
    {"fp8_dynamic", "fp8", .scheme = "dynamic", .granularity = "per_channel",
     .takes_algorithm = true},
    {"fp8_block", "fp8", .scheme = "dynamic", .granularity = "per_block", .takes_algorithm = true},
    {"w4a16", "int4", .method = "gptq", GROUPS("symmetric"), .takes_algorithm = true},
    {"w4a16_asym", "int4", .method = "awq", GROUPS("asymmetric"), .takes_algorithm = true},
    {"w8a16", "int8", .method = "gptq", GROUPS("symmetric"), .takes_algorithm = true},
    {"bnb_nf4", "nf4", .double_quant = true},
    {"bnb_fp4", "fp4", .double_quant = true},
    {"bnb_int8", "int8", .format = "bitsandbytes"},
    {"q4_0", .type = "Q4_0"},
    {"q8_0", .type = "Q8_0"},
    {"q4_k_m", "Q4_K_M", .method = "imatrix"},
    {"q5_k_m", "Q5_K_M", .method = "imatrix"},
    {"q6_k", "Q6_K", .method = "imatrix"},
    {0},
};
