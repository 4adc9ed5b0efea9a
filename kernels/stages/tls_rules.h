// Whether a tls_filter rule fits a ClientHello.
#pragma once

#include "kernels/proto/tls_hello.h"
#include "kernels/rules/conditions.h"
#include "kernels/search/name_set.h"

// A rule's conditions are the table of its names. Its `match` keys are the caller's to test.
DEVICE u32 tls_rule_fit(const struct program *program, const struct rule *rule,
                        const struct tls_hello *hello) {
    struct table hosts = PROGRAM_AT(program, struct conditions, rule->conditions)->hosts;
    if (!hosts.offset)
        return FIT_YES;
    if (!hello->has_name)
        return hello->length ? FIT_NO : FIT_MAYBE;
    return fit_if(
        name_set_contains(program, hosts, name_of_host(text_of(hello->name, hello->name_length))));
}
