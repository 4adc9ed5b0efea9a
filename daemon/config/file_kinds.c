// Recognises files that were given as a list by mistake, and advises on what to do.
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "daemon/config/list_file.h"

#define PAGE_ADVICE \
    "the file seems to be a web page, such as a server's error; download the list as plain text"
#define RULES_ADVICE(tool)                                                                      \
    "the file seems to hold " tool " rules, and is not a list of literals; write the bytes to " \
    "look for one a line, as text or after 'hex:'"
#define HOSTS_ADVICE "the file seems to be a list of hosts; give it to host or sni"

static const char *advice_on_first_bytes(const char *text, size_t length) {
#define MAGIC(bytes) bytes, sizeof(bytes) - 1
    static const struct {
        const char *bytes;
        size_t length;
        const char *advice;
    } kinds[] = {
        {MAGIC("\xff\xfe"), "the file is UTF-16; save it as UTF-8"},
        {MAGIC("\xfe\xff"), "the file is UTF-16; save it as UTF-8"},
        {MAGIC("\x1f\x8b"), "the file is packed with gzip; unpack it with gunzip"},
        {MAGIC("PK\3\4"), "the file is a zip archive or a spreadsheet; unpack it with unzip, or "
                          "save it as CSV"},
        {MAGIC("BZh91AY&SY"), "the file is packed with bzip2; unpack it with bunzip2"},
        {MAGIC("\3757zXZ\0"), "the file is packed with xz; unpack it with unxz"},
        {MAGIC("\x28\xb5\x2f\xfd"), "the file is packed with zstd; unpack it with unzstd"},
        {MAGIC("7z\xbc\xaf\x27\x1c"), "the file is a 7z archive; unpack it"},
        {MAGIC("version https://git-lfs."),
         "the file is a Git LFS pointer; fetch the list with 'git lfs pull'"},
    };
#undef MAGIC
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (length >= kinds[i].length && memcmp(text, kinds[i].bytes, kinds[i].length) == 0)
            return kinds[i].advice;
    return NULL;
}

// A list of literals may start with a tag too, so for those a closing tag is also required.
static bool is_page(const char *text, enum value_kind kind) {
    text += strspn(text, " \t\r\n");
    if (!starts_with_any(text, WORDS("<!doctype", "<html", "<?xml")))
        return false;
    return kind != VALUES_LITERALS || strstr(text, "</Error>") ||
           (strcasestr(text, "</html>") &&
            (strcasestr(text, "</body>") || strcasestr(text, "</title>")));
}

// "alert tcp any any -> any 80 (msg:...; sid:1;)"
static bool is_suricata_rule(const char *line, size_t length) {
    const char *options = memchr(line, '(', length);
    size_t head = options ? (size_t)(options - line) : length;
    return (options || memchr(line, '\\', length)) &&
           starts_with_any(line, WORDS("alert ", "drop ", "reject", "pass ", "log ", "sdrop ")) &&
           (memmem(line, head, " -> ", 4) || memmem(line, head, " <> ", 4) ||
            memmem(line, length, "sid:", 4));
}

// Any line is a valid literal, so a file of rules would load and then match nothing.
static struct file_kind kind_of_rules(const char *text) {
    bool has_yara_rule = false;
    for (u32 number = 1; *text; number++) {
        text += strspn(text, " \t");
        size_t length = strcspn(text, "\r\n");
        if (is_suricata_rule(text, length))
            return (struct file_kind){.advice = RULES_ADVICE("Suricata or Snort"), .line = number};
        if (has_yara_rule && starts_with_any(text, WORDS("condition:")))
            return (struct file_kind){.advice = RULES_ADVICE("YARA"), .line = number};
        has_yara_rule |= strncmp(text, "rule ", strlen("rule ")) == 0;
        text += length;
        text += *text == '\r';
        text += *text == '\n';
    }
    return (struct file_kind){0};
}

struct file_kind file_kind_of(const char *text, size_t length, enum value_kind kind) {
    const char *advice = advice_on_first_bytes(text, length);
    if (advice)
        return (struct file_kind){.advice = advice, .line = 1};
    text += byte_order_mark_length(text);
    if (is_page(text, kind))
        return (struct file_kind){.advice = PAGE_ADVICE, .line = 1, .is_page = true};
    return kind == VALUES_LITERALS ? kind_of_rules(text) : (struct file_kind){0};
}

enum line_scope { ANY_LIST, HOSTS_ONLY, NOT_HOSTS, NOT_CSV };

// The first row that matches applies. The patterns are for fnmatch, and ignore case.
static const struct line_kind {
    enum line_scope scope;
    const char *const *patterns;
    const char *advice;
} line_kinds[] = {
    {ANY_LIST, WORDS("<*"), PAGE_ADVICE},
    {ANY_LIST, WORDS("alert * -> *", "drop * -> *"),
     "the file seems to hold Suricata or Snort rules; download the feed as a plain list"},
    {HOSTS_ONLY, WORDS("{*\"cidr\"*", "[0-9]*.*.*[0-9]/[0-9]*", "*::/[0-9]*"),
     "the file seems to be a list of addresses; give it to src or dst"},
    {ANY_LIST, WORDS("{*", "[[]", "[[][{\" ]*"),
     "the file seems to be JSON; extract the values one a line, as 'jq -r' does"},
    {HOSTS_ONLY, WORDS("|*", "@@*", "*##*", "*#[@?$%]#*", "/*", "*^*"),
     "the file seems to be an Adblock list; 'on_bad_line: skip' beside 'file' takes just its rules "
     "for whole hosts"},
    {ANY_LIST, WORDS("zone \"*"),
     "the file seems to be BIND's configuration; download the list as RPZ"},
    {ANY_LIST, WORDS("add * *", "create * hash:*"),
     "the file seems to be saved by ipset; extract the addresses one a line"},
    {ANY_LIST, WORDS("http://*", "https://*"),
     "the file seems to hold URLs, whose hosts may serve harmless pages too; download the feed as "
     "a list of hosts or addresses"},
    {ANY_LIST,
     WORDS("[45][0-9][0-9][: ]*", "error[: ]*", "not found*", "access denied*",
           "too many requests*"),
     "the file seems to be a server's error message; download the list again"},
    {NOT_HOSTS,
     WORDS("||*", "@@*", "address=/*", "local=/*", "server[=:]*", "local-zone:*", "$TTL*",
           "0.0.0.0[ \t]*[a-z]*", "127.0.0.1[ \t]*[a-z]*"),
     HOSTS_ADVICE},
    // Tabs and semicolons in a zone file or a hosts file do not mean CSV.
    {HOSTS_ONLY, WORDS("*[ \t]CNAME[ \t]*", "0.0.0.0[ \t]*", "127.0.0.1[ \t]*"), NULL},
    {NOT_CSV, WORDS("*[,;\t]*", "\"*\""),
     "the file seems to be CSV; 'column: N' beside 'file' says where the values are"},
    {NOT_HOSTS, WORDS("*.[a-z][a-z]", "*.[a-z][a-z]*[a-z]"), HOSTS_ADVICE},
};

const char *advice_on_line(const char *line, enum value_kind kind, bool is_field) {
    char start[256]; // bounds the time that a pattern takes
    snprintf(start, sizeof start, "%s", line);
    const bool applies[] = {[ANY_LIST] = true,
                            [HOSTS_ONLY] = kind == VALUES_HOSTS,
                            [NOT_HOSTS] = kind != VALUES_HOSTS,
                            [NOT_CSV] = !is_field};
    for (size_t i = 0; kind != VALUES_LITERALS && i < COUNT_OF(line_kinds); i++)
        for (const char *const *pattern = line_kinds[i].patterns; *pattern; pattern++)
            if (applies[line_kinds[i].scope] && fnmatch(*pattern, start, FNM_CASEFOLD) == 0)
                return line_kinds[i].advice;
    return NULL;
}
