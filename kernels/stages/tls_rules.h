// Whether a tls_filter rule fits a ClientHello.
#pragma once

#include "kernels/stages/filter.h"
#include "kernels/text/name_set.h"
#include "kernels/text/tls_hello.h"

// A rule's conditions are the table of its names. Its `match` keys are the caller's to test.
DEVICE u32 tls_rule_fit(const struct program *program, const struct rule *rule,
                        const struct tls_hello *hello) {
    if (!rule->conditions)
        return FIT_YES;
    if (!hello->has_name)
        return hello->length ? FIT_NO : FIT_MAYBE;
    return fit_if(name_set_contains(program, *PROGRAM_AT(program, struct table, rule->conditions),
                                    name_of_host(text_of(hello->name, hello->name_length))));
}
