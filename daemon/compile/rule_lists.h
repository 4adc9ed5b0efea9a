// Which list files each rule has, so that the audit log can name the entry that matched.
#pragma once

#include "daemon/compile/list_index.h"
#include "daemon/compile/stage_type.h"

// What a list is matched against. The first that yields an entry is logged.
enum list_field {
    LISTED_CONTENT,
    LISTED_HOST,
    LISTED_PATH,
    LISTED_HEADER,
    LISTED_SRC,
    LISTED_DST,
    LISTED_DST_PORT,
    LISTED_SRC_PORT,
    LISTED_METHOD,
    LISTED_DNS_TYPE,
    LISTED_PROTOCOL,
    LISTED_VLAN,
    LISTED_ETHERTYPE,
};

struct rule_list {
    enum list_field field;
    bool is_inner;
    const char *header; // its name
    const struct kept_list *list;
    const struct list_index *index;
    const struct rule_list *next;
};

// Has the lists' entries kept from here on, if the spec has an audit log.
void rule_lists_begin(struct builder *builder);

// Sets the `lists` of the stage's names, once the stage has been built.
void rule_lists_add_stage(const struct stage_build *build);
