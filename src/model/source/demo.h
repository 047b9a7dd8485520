/* A small synthetic Llama, generated from a seed, for trying the program with no download. */
#pragma once

#include "model/model.h"

Model *demo_new(void);
