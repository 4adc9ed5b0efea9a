#include "daemon/pcapfile/input.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "daemon/base/memory.h"
#include "daemon/base/words.h"

enum { PIECE_BYTES = 256 * 1024 };

// zlib's gzread is no use here: it waits for a full buffer, which holds back a live pipe.
struct input {
    int fd;
    const atomic_bool *cancel;
    u64 file_bytes; // 0 for a pipe
    _Atomic u64 bytes_read;
    u64 offset;
    const char *failure;
    size_t (*read)(struct input *input, u8 *into); // NULL until the format is known
    bool within_member;
    z_stream stream;
    size_t begin, end;
    u8 buffer[INPUT_MAX_PEEK + PIECE_BYTES];
    u8 compressed[PIECE_BYTES];
};

struct input *input_open(const char *path, const atomic_bool *cancel, struct error *error) {
    int fd =
        strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    bool opened = fd >= 0 && fstat(fd, &status) == 0;
    if (!opened || S_ISDIR(status.st_mode)) {
        const char *cause = strerror(opened ? EISDIR : errno);
        fail(error, "cannot read %s: %s", quoted(path).text, cause);
        if (fd >= 0)
            close(fd);
        return NULL;
    }
    struct input *input = allocate(1, sizeof *input);
    input->fd = fd;
    input->cancel = cancel;
    input->file_bytes = S_ISREG(status.st_mode) ? (u64)status.st_size : 0;
    return input;
}

void input_close(struct input *input) {
    if (!input)
        return;
    inflateEnd(&input->stream); // which ignores a zeroed stream
    close(input->fd);
    free(input);
}

// Returns 0 at the end.
static size_t read_some(struct input *input, u8 *into) {
    while (!input->failure && !(input->cancel && *input->cancel)) {
        if (poll(&(struct pollfd){input->fd, POLLIN}, 1, 50) <= 0)
            continue;
        ssize_t got = read(input->fd, into, PIECE_BYTES);
        if (got >= 0) {
            input->bytes_read += (u64)got;
            return (size_t)got;
        }
        if (errno != EAGAIN && errno != EINTR)
            input->failure = strerror(errno);
    }
    return 0;
}

static size_t inflate_some(struct input *input, u8 *into) {
    z_stream *stream = &input->stream;
    stream->next_out = into;
    stream->avail_out = PIECE_BYTES;
    while (stream->avail_out == PIECE_BYTES && !input->failure) {
        int status = inflate(stream, Z_NO_FLUSH);
        input->within_member = stream->total_in && status != Z_STREAM_END;
        if (status == Z_STREAM_END) {
            inflateReset(stream); // another member may follow
        } else if (status == Z_BUF_ERROR) {
            stream->next_in = input->compressed;
            stream->avail_in = read_some(input, input->compressed);
            if (!stream->avail_in && input->within_member && !input->failure)
                input->failure = "its gzip data is cut off";
            if (!stream->avail_in)
                break;
        } else if (status != Z_OK) {
            input->failure = "its gzip data is damaged";
        }
    }
    return PIECE_BYTES - stream->avail_out;
}

// No capture format starts with gzip's first byte.
static size_t read_first(struct input *input, u8 *into) {
    enum { GZIP_FIRST_BYTE = 0x1f, GZIP_WINDOW = 16 + MAX_WBITS };
    input->read = read_some;
    size_t got = read_some(input, into);
    if (!got || into[0] != GZIP_FIRST_BYTE || inflateInit2(&input->stream, GZIP_WINDOW) != Z_OK)
        return got;
    input->read = inflate_some;
    input->stream.next_in = memcpy(input->compressed, into, got);
    input->stream.avail_in = got;
    return inflate_some(input, into);
}

const u8 *input_peek(struct input *input, size_t bytes) {
    while (input->end - input->begin < bytes) {
        input->end -= input->begin;
        memmove(input->buffer, input->buffer + input->begin, input->end);
        input->begin = 0;
        size_t got = (input->read ? input->read : read_first)(input, input->buffer + input->end);
        if (!got)
            return NULL;
        input->end += got;
    }
    return input->buffer + input->begin;
}

bool input_skip(struct input *input, size_t bytes) {
    while (bytes) {
        size_t piece = bytes < INPUT_MAX_PEEK ? bytes : INPUT_MAX_PEEK;
        if (!input_peek(input, piece))
            return false;
        input->begin += piece;
        input->offset += piece;
        bytes -= piece;
    }
    return true;
}

bool input_at_end(const struct input *input) {
    return input->begin == input->end && !input->failure;
}

const char *input_failure(const struct input *input) {
    return input->failure;
}

u64 input_offset(const struct input *input) {
    return input->offset;
}

bool input_is_file(const struct input *input) {
    return input->file_bytes != 0;
}

double input_progress(const struct input *input) {
    return input->file_bytes ? (double)input->bytes_read / (double)input->file_bytes : -1;
}
