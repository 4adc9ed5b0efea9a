#include "daemon/compile/address_lines.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "daemon/base/memory_guard.h"
#include "kernels/util/text.h"

// Longer than any address, range or netmask.
struct address_text {
    char text[256];
};

// Spamhaus has a line {"cidr": ...} for each network, and one {"type": "metadata", ...}, which
// leaves the address empty.
static bool read_json_line(const char *line, struct address_text *address, struct error *error) {
    errno = 0;
    json_t *object = json_loads(line, 0, NULL);
    if (!object && errno == ENOMEM)
        memory_exhausted();
    const char *cidr = json_string_value(json_object_get(object, "cidr"));
    const char *type = json_string_value(json_object_get(object, "type"));
    bool valid = cidr ? *cidr != '\0' : type && strcmp(type, "metadata") == 0;
    snprintf(address->text, sizeof address->text, "%s", cidr ? cidr : "");
    json_decref(object);
    return valid ||
           fail(error, "%s is not an address, nor a whole JSON object with one in \"cidr\"",
                quoted(line).text);
}

// ';' starts a comment, as in Spamhaus's text files.
static bool read_line(const char *line, struct address_text *address, struct error *error) {
    if (line[0] == '{')
        return read_json_line(line, address, error);
    struct text text = text_trim(text_of((const u8 *)line, strcspn(line, ";")));
    size_t length = min_u32(text.length, sizeof address->text - 1);
    *(char *)mempcpy(address->text, text.bytes, length) = '\0';
    return length == text.length || fail(error, "%s is not an address", quoted(line).text);
}

bool address_value_read(struct reader *reader, const struct node *value, struct prefix *prefix) {
    struct address_text address;
    struct error error;
    if (!value->from_list_file) {
        if (prefix_parse(value->text, prefix, &error))
            return true;
    } else if (read_line(value->text, &address, &error)) {
        reader->values_in_line = address.text[0] != '\0';
        if (!address.text[0])
            return false;
        if (prefix_parse_with_host_bits(address.text, prefix, &error))
            return true;
    }
    return reader_fail(reader, value->place, "%s", error.text);
}
