#include "daemon/config/csv.h"

#include <string.h>

#include "daemon/base/words.h"
#include "kernels/util/text.h"

static bool is_padding(const struct csv *csv, char c) {
    return (c == ' ' || c == '\t' || c == '\r') && c != csv->separator && c != csv->line_ending;
}

static void skip_padding(struct csv *csv) {
    while (csv->at < csv->end && is_padding(csv, *csv->at))
        csv->at++;
}

static bool at_field_end(const struct csv *csv) {
    return csv->at == csv->end || *csv->at == csv->separator || *csv->at == csv->line_ending;
}

static void skip_line(struct csv *csv) {
    const char *end = memchr(csv->at, csv->line_ending, (size_t)(csv->end - csv->at));
    csv->at = end ? end + 1 : csv->end;
    csv->line++;
}

struct field {
    const char *start, *end; // within any quotes
    bool quoted;
};

static struct field next_quoted_field(struct csv *csv) {
    struct field field = {.start = ++csv->at, .quoted = true};
    for (; csv->at < csv->end && (csv->at[0] != '"' || csv->at[1] == '"'); csv->at++) {
        csv->line += *csv->at == csv->line_ending;
        csv->at += *csv->at == '"';
    }
    field.end = csv->at;
    csv->row.broken = csv->at == csv->end;
    csv->at += !csv->row.broken;
    skip_padding(csv);
    csv->row.broken |= !at_field_end(csv);
    return field;
}

static struct field next_field(struct csv *csv) {
    skip_padding(csv);
    if (*csv->at == '"')
        return next_quoted_field(csv);
    struct field field = {.start = csv->at};
    while (!at_field_end(csv))
        csv->at++;
    field.end = csv->at;
    while (field.end > field.start && is_padding(csv, field.end[-1]))
        field.end--;
    return field;
}

static void keep_value(struct csv *csv, struct field field) {
    csv->value.length = 0;
    char *value = vector_extend(&csv->value, (size_t)(field.end - field.start) + 1);
    size_t length = 0;
    for (const char *at = field.start; at < field.end; at += 1 + (field.quoted && *at == '"'))
        value[length++] = *at;
    csv->value.length = length;
}

// After a broken row, the next one starts on the next line.
static void read_row(struct csv *csv) {
    const char *start = csv->at;
    struct csv_row *row = &csv->row;
    *row = (struct csv_row){.line = csv->line};
    keep_value(csv, (struct field){.start = start, .end = start});
    for (;; csv->at++) {
        struct field field = next_field(csv);
        size_t length = (size_t)(field.end - field.start);
        if (++row->fields == 1)
            row->is_phrase = byte_is_letter(*field.start) && memchr(field.start, ' ', length);
        row->filled_fields += length > 0;
        row->has_number |= byte_is_digit(*field.start);
        if (row->broken) {
            csv->at = start;
            csv->line = row->line;
            break;
        }
        if (row->fields == csv->column)
            keep_value(csv, field);
        if (*csv->at != csv->separator)
            break;
    }
    skip_line(csv);
}

bool csv_next_row(struct csv *csv) {
    while (csv->at < csv->end) {
        csv->at += byte_order_mark_length(csv->at);
        skip_padding(csv);
        if (*csv->at == '#') {
            skip_line(csv);
            continue;
        }
        read_row(csv);
        if (csv->row.filled_fields || csv->row.broken)
            return true;
    }
    return false;
}

// Scores a candidate separator on the first rows: by how many rows it splits, and then by the
// number of fields. The score is 0 unless it splits most rows.
static u64 separator_score(struct csv csv) {
    enum { SAMPLE_ROWS = 32 };
    u32 rows = 0;
    u64 divided = 0;
    u64 fields = 0;
    for (; rows < SAMPLE_ROWS && csv_next_row(&csv); rows++) {
        bool divides = csv.row.fields > 1 && !csv.row.broken;
        divided += divides;
        fields += divides ? csv.row.fields : 0;
    }
    vector_free(&csv.value);
    return 2 * divided > rows ? divided << 32 | fields : 0;
}

struct csv csv_start(const char *text, size_t length, char line_ending, u32 column) {
    struct csv best = {.at = text,
                       .end = text + length,
                       .separator = ',',
                       .line_ending = line_ending,
                       .column = column,
                       .line = 1};
    if (starts_with_any(text + byte_order_mark_length(text), WORDS("sep="))) // Excel's hint line
        skip_line(&best);
    u64 best_score = 0;
    for (const char *separator = ",;\t"; *separator; separator++) {
        struct csv other = best;
        other.separator = *separator;
        u64 score = separator_score(other);
        if (score > best_score) {
            best = other;
            best_score = score;
        }
    }
    return best;
}

static struct csv_row peek_next_row(struct csv csv) {
    csv.value = (struct vector){0};
    bool found = csv_next_row(&csv);
    vector_free(&csv.value);
    return found ? csv.row : (struct csv_row){0};
}

bool csv_row_is_title(const struct csv *csv) {
    if (!csv->row.is_phrase || csv->row.filled_fields > 1 || csv->row.broken)
        return false;
    struct csv_row next = peek_next_row(*csv);
    return next.filled_fields > 1 || (next.is_phrase && csv->column > 1);
}

enum csv_header csv_guess_header(const struct csv *csv) {
    const char *value = csv->value.data;
    bool is_word = !*value || byte_is_letter(*value) || *value & 0x80 || *value == '_';
    if (csv->row.has_number || !is_word || strpbrk(value, ".:"))
        return CSV_NO_HEADER;
    bool above_numbers = csv->row.fields > 1 && peek_next_row(*csv).has_number;
    bool usual = word_index(value, WORDS("content", "indicator", "ioc", "keyword", "literal",
                                         "method", "name", "pattern", "signature", "string", "text",
                                         "user-agent", "user_agent", "value")) >= 0;
    return !*value || above_numbers || usual ? CSV_HEADER : CSV_UNSURE;
}
