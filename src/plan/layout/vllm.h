/* Whether vLLM loads a layout, for a model whose architecture it knows. */
#pragma once

#include "plan/layout/layout.h"

/* Takes vLLM from the layout's readers if it would refuse a tensor, and warns of the first such. */
void layout_check_vllm(Layout *layout);
