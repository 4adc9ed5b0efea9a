#include "daemon/supervisor/set_clients.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/control_protocol.h"
#include "daemon/engine/set_copies.h"
#include "daemon/supervisor/daemon.h"

enum { MAX_CLIENTS = 256 };

struct set_client {
    struct set_client *next;
    struct sets *sets;
    struct kept_set *kept;
    size_t max_entries;
    sd_event_source *source;
    enum { LISTING, CHANGING, AWAITING_SAVE } phase;
    struct vector bytes; // the list, or the start of the next block
    size_t sent;
    u64 awaited_save;
    u64 changes[SET_CHANGE_COUNT];
    struct error failure; // the first; empty if there is none
};

static int socket_of(const struct set_client *client) {
    return sd_event_source_get_io_fd(client->source);
}

static void hang_up(struct set_client *client) {
    struct set_client **link = &client->sets->clients;
    while (*link != client)
        link = &(*link)->next;
    *link = client->next;
    int fd = socket_of(client);
    sd_event_source_disable_unref(client->source);
    close(fd);
    vector_free(&client->bytes);
    free(client);
}

static void send_list(struct set_client *client) {
    ssize_t count = send(socket_of(client), (u8 *)client->bytes.data + client->sent,
                         client->bytes.length - client->sent, MSG_NOSIGNAL);
    client->sent += count > 0 ? count : 0;
    if (count < 0 ? errno != EAGAIN : client->sent == client->bytes.length)
        hang_up(client);
}

// After one refusal no new entry is tried, since looking for free memory is slow.
static void apply_block(struct set_client *client, struct set_bytes records) {
    struct kept_set *kept = client->kept;
    u64 now_ms = set_clock_ms();
    struct error error;
    for (struct set_record record; set_read_record(&records, &record);) {
        enum set_change change = set_apply(&kept->set, record, now_ms, client->max_entries, &error);
        client->changes[change]++;
        kept->changes[change]++;
        if (change == SET_REFUSED && client->changes[change] == 1) {
            client->failure = error;
            client->max_entries = 0;
        }
        if (change != SET_REFUSED && change != SET_ABSENT)
            set_write_record(&kept->file.pending, record);
    }
}

static void end_changes(struct set_client *client) {
    struct error error;
    u64 refused = client->changes[SET_REFUSED];
    if (refused)
        fail_within(&client->failure, "%llu new %s not added", refused,
                    refused == 1 ? "entry was" : "entries were");
    if (!engine_update_sets(client->sets->daemon->engine, &error))
        fail(&client->failure, "the change is not yet in force on the GPU: %s", error.text);
    client->phase = AWAITING_SAVE;
    client->awaited_save = set_file_awaited(&client->kept->file);
    sd_event_source_set_enabled(client->source, SD_EVENT_OFF);
}

// It takes at most a block's bytes a call, so that a long load holds up nothing else.
static void receive_changes(struct set_client *client) {
    u8 piece[SET_BLOCK_BYTES];
    ssize_t count = recv(socket_of(client), piece, sizeof piece, 0);
    if (count <= 0) {
        if (count == 0 || errno != EAGAIN)
            hang_up(client);
        return;
    }
    vector_append(&client->bytes, piece, count);
    struct set_bytes stream = {client->bytes.data, client->bytes.length};
    struct set_bytes records;
    enum set_block block;
    while ((block = set_read_block(&stream, client->kept->set.type, &records)) == BLOCK_SOUND &&
           records.length)
        apply_block(client, records);
    memmove(client->bytes.data, stream.at, stream.length);
    client->bytes.length = stream.length;
    sets_wake(client->sets);
    if (block == BLOCK_SOUND) {
        end_changes(client);
    } else if (block == BLOCK_DAMAGED) {
        control_answer(socket_of(client), EXIT_USAGE, WORDS("the daemon cannot read the changes"));
        hang_up(client);
    }
}

static int on_ready(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                    void *context) {
    struct set_client *client = context;
    (client->phase == LISTING ? send_list : receive_changes)(client);
    return 0;
}

static void answer(struct set_client *client) {
    const struct set_file *file = &client->kept->file;
    const char *messages[4] = {0};
    u32 count = 0;
    struct error unsaved;
    struct error note;
    if (*client->failure.text)
        messages[count++] = client->failure.text;
    if (file->has_failed) {
        fail(&unsaved, "the change is in force, but a restart would lose it: %s", file->error.text);
        messages[count++] = unsaved.text;
    }
    enum exit_status status = count ? EXIT_RUNTIME : EXIT_OK;
    u64 absent = client->changes[SET_ABSENT];
    if (absent) {
        fail(&note, "%llu %s of the set", absent,
             absent == 1 ? "value was not an entry" : "values were not entries");
        messages[count++] = note.text;
    }
    control_answer(socket_of(client), status, messages);
    hang_up(client);
}

void set_clients_answer(struct sets *sets) {
    for (struct set_client *next = sets->clients, *client; (client = next);) {
        next = client->next;
        if (client->phase == AWAITING_SAVE && client->kept->file.finished >= client->awaited_save)
            answer(client);
    }
}

void set_clients_dismiss(struct sets *sets) {
    for (struct set_client *next = sets->clients, *client; (client = next);) {
        next = client->next;
        if (client->phase != LISTING)
            control_answer(socket_of(client), EXIT_RUNTIME,
                           WORDS("the daemon is stopping, and may have only a part of the change"));
        hang_up(client);
    }
}

static void greet(struct set_client *client) {
    const struct set *set = &client->kept->set;
    struct set_writer writer = {0};
    control_answer(socket_of(client), EXIT_OK, WORDS(NULL));
    if (client->phase == LISTING) {
        set_write_all(set, &writer);
        set_write_end(&writer);
        client->bytes = writer.bytes;
    } else {
        set_write_first_line(&writer, set->type);
        send(socket_of(client), writer.bytes.data, writer.bytes.length, MSG_NOSIGNAL);
        vector_free(&writer.bytes);
    }
}

void set_clients_add(struct sets *sets, const json_t *request, int fd) {
    const struct spec *spec = sets->daemon->spec;
    const char *name = json_string_value(json_object_get(request, "set"));
    bool lists = json_is_true(json_object_get(request, "list"));
    struct error error;
    int index = spec_find_set(spec, name ? name : "", &error);
    if (index < 0) {
        control_refuse(fd, EXIT_USAGE, error.text);
        return;
    }
    u32 count = 0;
    for (const struct set_client *other = sets->clients; other; other = other->next)
        count++;
    struct set_client *client = allocate(1, sizeof *client);
    *client = (struct set_client){.next = sets->clients,
                                  .sets = sets,
                                  .kept = sets_find(sets, &spec->sets[index]),
                                  .max_entries = spec->sets[index].max_entries,
                                  .phase = lists ? LISTING : CHANGING};
    if (count >= MAX_CLIENTS || sd_event_add_io(sets->daemon->loop, &client->source, fd,
                                                lists ? EPOLLOUT : EPOLLIN, on_ready, client) < 0) {
        control_refuse(fd, EXIT_RUNTIME, "too many 'gpuwire set' commands are running at once");
        free(client);
        return;
    }
    sets->clients = client;
    greet(client);
}
