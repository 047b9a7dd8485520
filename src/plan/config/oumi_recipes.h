/* What each of oumi's methods and schemes amounts to, in the values of options. */
#pragma once

#include <stdbool.h>

typedef struct {
    const char *name;
    const char *type;
    /* Each is NULL where the option stays unstated. */
    const char *method;
    const char *scheme, *granularity;
    const char *format;  /* only where it does not follow from the type */
    const char *in_gguf; /* the preset of the same name, for an output that is GGUF */
    bool double_quant;
    bool takes_algorithm; /* rtn, gptq or awq may replace `method` */
} OumiRecipe;

/* The values of the released form's `method`, whose first is its default, and of the newer form's
 * `scheme`. Each ends with a row that has no name. */
extern const OumiRecipe oumi_methods[], oumi_schemes[];

enum { OUMI_GROUP_SIZE = 128, OUMI_SAMPLES = 512 };
