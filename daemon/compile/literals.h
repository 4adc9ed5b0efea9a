// Compiles the literals of a content_filter's rules into one set.
#pragma once

#include "daemon/compile/builder.h"
#include "kernels/search/literals.h"

// Takes a vector of struct literal, in the order of their rules, and frees it.
struct literal_set literals_compile(struct builder *builder, struct vector *literals);
