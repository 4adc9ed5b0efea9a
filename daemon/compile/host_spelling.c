#include "daemon/compile/host_spelling.h"

#include <arpa/inet.h>
#include <errno.h>
#include <idn2.h>
#include <string.h>

#include "daemon/base/memory_guard.h"
#include "daemon/base/words.h"
#include "kernels/util/ipv6_text.h"

static bool is_ascii(const char *text) {
    for (; *text; text++)
        if (*text & 0x80)
            return false;
    return true;
}

static bool is_host_name(const char *name) {
    size_t length = 0;
    for (char previous = '.'; name[length]; previous = name[length++]) {
        char c = name[length];
        if (!byte_is_letter(c) && !byte_is_digit(c) && c != '-' && c != '_' &&
            (c != '.' || previous == '.'))
            return false;
    }
    return length > 0 && length <= MAX_HOST_BYTES && name[length - 1] != '.';
}

// Cuts off a port, and returns false if what follows the host is anything else.
static bool cut_port(char *after_host) {
    u64 port;
    bool valid = !*after_host || (*after_host == ':' && parse_number(after_host + 1, &port));
    *after_host = '\0';
    return valid;
}

static bool spell_ipv6(char *text, struct host_spelling *host) {
    char *close = text[0] == '[' ? strchr(text, ']') : NULL;
    if (close && !cut_port(close + 1))
        return false;
    if (close)
        *close = '\0';
    struct in6_addr address;
    text += close ? 1 : 0;
    host->text[IPV6_PLAIN_BYTES] = '\0';
    return inet_pton(AF_INET6, text, &address) == 1 &&
           ipv6_spell_plainly(text_of((u8 *)text, strlen(text)), (u8 *)host->text);
}

static bool spell_ascii(const char *name, struct host_spelling *host) {
    if (!is_host_name(name))
        return false;
    memcpy(host->text, name, strlen(name) + 1);
    return true;
}

static bool spell_international(const char *name, struct host_spelling *host) {
    enum { MAX_BYTES = 1024 };
    if (strlen(name) >= MAX_BYTES)
        return false;
    char *punycode = NULL;
    errno = 0;
    int status = idn2_to_ascii_8z(name, &punycode, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL);
    if (status != IDN2_OK && errno == ENOMEM)
        memory_exhausted();
    bool valid = status == IDN2_OK && spell_ascii(punycode, host);
    idn2_free(punycode);
    return valid;
}

bool host_spell(char *name, struct host_spelling *host) {
    host->is_ipv6 = name[0] == '[' || strchr(name, ':') != strrchr(name, ':');
    if (host->is_ipv6)
        return spell_ipv6(name, host);
    if (!cut_port(name + strcspn(name, ":")))
        return false;
    size_t length = strlen(name);
    if (length && name[length - 1] == '.')
        name[length - 1] = '\0';
    return is_ascii(name) ? spell_ascii(name, host) : spell_international(name, host);
}
