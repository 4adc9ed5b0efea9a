#include "daemon/spec/source_file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/threads.h"
#include "daemon/capture/frame.h"

enum { MAX_SPEC_MIB = 16, MAX_LISTS_MIB = 1024, MAX_LIST_FILES = 65536, PIPE_PATIENCE_S = 3 };

enum read_outcome { READ_WHOLE, READ_TOO_BIG, READ_FAILED };

static enum read_outcome failed(struct error *error, const char *cause) {
    fail(error, "%s", cause);
    return READ_FAILED;
}

// A FIFO that has had no writer yet would read as empty, but does not poll as ready.
static bool await_pipe(int fd, u64 deadline_ns, struct error *error) {
    u64 now = monotonic_ns();
    return (now < deadline_ns &&
            poll(&(struct pollfd){fd, POLLIN}, 1, (int)((deadline_ns - now) / NS_PER_MS)) > 0) ||
           fail(error, "it is a pipe, and did not end within %d seconds", PIPE_PATIENCE_S);
}

static enum read_outcome read_to_end(int fd, bool is_pipe, size_t most, struct vector *contents,
                                     struct error *error) {
    enum { PIECE = 64 * 1024 };
    u64 deadline_ns = monotonic_ns() + PIPE_PATIENCE_S * NS_PER_S;
    while (contents->length <= most) {
        if (is_pipe && !await_pipe(fd, deadline_ns, error))
            return READ_FAILED;
        ssize_t got = read(fd, vector_extend(contents, PIECE), PIECE);
        contents->length -= PIECE - (got > 0 ? (size_t)got : 0);
        if (got <= 0)
            return got == 0 ? READ_WHOLE : failed(error, strerror(errno));
    }
    return READ_TOO_BIG;
}

static enum read_outcome read_file(const char *path, bool may_be_pipe, size_t most,
                                   struct vector *contents, struct error *error) {
    // Before it is opened, since opening a device can have effects of its own.
    struct stat status;
    if (stat(path, &status) != 0)
        return failed(error, strerror(errno));
    bool is_pipe = S_ISFIFO(status.st_mode);
    if (is_pipe && !may_be_pipe)
        return failed(error, "it is a pipe, and not a regular file");
    if (S_ISDIR(status.st_mode))
        return failed(error, "it is a directory, and not a regular file");
    if (!is_pipe && !S_ISREG(status.st_mode))
        return failed(error, "it is a device or a socket, and not a regular file");
    if ((size_t)status.st_size > most)
        most = 0; // its start may still tell what it is

    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return failed(error, strerror(errno));
    enum read_outcome outcome = read_to_end(fd, is_pipe, most, contents, error);
    close(fd);
    return outcome;
}

// NULL for what may be text. A pcapng file starts with line ends, so its byte order must follow.
static const char *binary_kind(const struct vector *contents) {
    u32 words[3];
    if (contents->length < sizeof words)
        return NULL;
    memcpy(words, contents->data, sizeof words);
    for (u32 order = 0; order < 2; order++) {
        if (words[0] == PCAP_MAGIC_MICROSECONDS || words[0] == PCAP_MAGIC_NANOSECONDS ||
            (words[0] == PCAPNG_SECTION && words[2] == PCAPNG_BYTE_ORDER))
            return "a capture";
        for (size_t i = 0; i < COUNT_OF(words); i++)
            words[i] = __builtin_bswap32(words[i]);
    }
    return memcmp(contents->data, "\x1f\x8b", 2) == 0 ? "packed with gzip" : NULL;
}

bool spec_file_read(const char *path, struct vector *contents, struct error *error) {
    enum read_outcome outcome = read_file(path, true, (size_t)MAX_SPEC_MIB << 20, contents, error);
    const char *kind = binary_kind(contents);
    if (kind)
        return fail(error, "it is %s, and not YAML; a command takes its spec first", kind);
    if (outcome == READ_TOO_BIG)
        fail(error, "a spec has at most %d MiB; put long lists in files, as {file: PATH}",
             MAX_SPEC_MIB);
    return outcome == READ_WHOLE;
}

bool list_file_read(const char *path, struct list_usage *usage, struct vector *contents,
                    struct error *error) {
    if (++usage->files > MAX_LIST_FILES)
        return fail(error, "a spec may name list files at most %d times", MAX_LIST_FILES);
    size_t left = ((size_t)MAX_LISTS_MIB << 20) - usage->bytes;
    enum read_outcome outcome = read_file(path, false, left, contents, error);
    if (outcome == READ_TOO_BIG)
        fail(error, "a spec's list files have at most %d MiB in all", MAX_LISTS_MIB);
    if (outcome == READ_WHOLE)
        usage->bytes += contents->length;
    return outcome == READ_WHOLE;
}
