// The firmware's command interface.
#include "tests/mlx5/model/rq.h"
#include "tests/mlx5/model/sq.h"
#include "tests/mlx5/model/steering.h"
#include "tests/mlx5/model/timing.h"
#include "tests/mlx5/model/uar.h"

enum { QUERY_HCA_CAP = 0x100, QUERY_Q_COUNTER = 0x773, MODIFY_SQ = 0x905, MODIFY_RQ = 0x909 };
enum { QUERY_SQ = 0x907, QUERY_RQ = 0x90b };

static void describe_general(const struct device *device, uint8_t *capabilities) {
    enum { FREE_RUNNING_ONLY = 0, BOTH_CLOCKS = 2 };
    unsigned clocks = device->real_time_clock ? BOTH_CLOCKS : FREE_RUNNING_ONLY;
    set_bits(capabilities, 0xc8, 8, LOG_LARGEST_CQ);
    set_bits(capabilities, 0x1a6, 1, 1); // nic_flow_table
    set_bits(capabilities, 0x1b6, 2, 1); // port_type: Ethernet
    set_bits(capabilities, 0x21c, 1, 1); // eth_net_offloads
    set_bits(capabilities, 0x220, 1, 1); // cq_oi
    set_bits(capabilities, 0x393, 5, LOG_LARGEST_RQT);
    set_bits(capabilities, 0x3db, 5, LOG_LARGEST_QUEUE);
    set_bits(capabilities, 0x440, 2, device->free_running_sends ? FREE_RUNNING_ONLY : clocks);
    set_bits(capabilities, 0x442, 2, clocks);
    set_bits(capabilities, 0x4c0, 32, clock_khz(device) / 1000);
    set_bits(capabilities, 0x4e0, 32, clock_khz(device));
    set_bits(capabilities, 0x5bf, 1, device->compression);
    set_bits(capabilities, 0x5d0, 16, device->compression ? LONGEST_SESSION : 0);
    set_bits(capabilities, 0x68c, 1, device->wait_on_time);
}

static void describe_ethernet(const struct device *device, uint8_t *capabilities) {
    enum { INLINE_L2 = 0, INLINE_NOTHING = 2 };
    set_bits(capabilities, 0x0, 1, 1); // csum_cap
    set_bits(capabilities, 0x1, 1, 1); // vlan_cap
    set_bits(capabilities, 0x12, 2, device->needs_inline ? INLINE_L2 : INLINE_NOTHING);
    set_bits(capabilities, 0x14, 4, LOG_LARGEST_RQT);
    set_bits(capabilities, 0x1a, 1, device->multi_packet); // enhanced_multi_pkt_send_wqe
}

int mlx5dv_devx_general_cmd(struct ibv_context *handle, const void *in, size_t in_length, void *out,
                            size_t out_length) {
    enum { GENERAL = 1, ETHERNET = 3, FLOW_TABLES = 15 };
    LOCKED;
    const struct object *context = object_of(CONTEXT, handle);
    struct command command;
    command_begin(&command, in, in_length, out, out_length);
    REQUIRE(command.opcode == QUERY_HCA_CAP, 1, "unknown general command %#x", command.opcode);
    command_expect(&command, "QUERY_HCA_CAP", 16, 4112);
    if (call_fails(__func__, EREMOTEIO))
        return command_end(&command, NO_RESOURCES);
    unsigned page = take(&command, 0x30, 16);
    REQUIRE(page == GENERAL || page == ETHERNET || page == FLOW_TABLES, 1,
            "QUERY_HCA_CAP has op_mod %#x", page);
    if (page != FLOW_TABLES) // where nothing optional is offered
        (page == GENERAL ? describe_general : describe_ethernet)(context->device,
                                                                 command.output + 16);
    return command_end(&command, STATUS_OK);
}

static struct object *domain_create(struct command *command, struct object *context) {
    command_expect(command, "ALLOC_TRANSPORT_DOMAIN", 16, 16);
    return object_create(DOMAIN, sizeof(struct object), context);
}

static struct object *tis_create(struct command *command, struct object *context) {
    command_expect(command, "CREATE_TIS", 192, 16);
    struct tis *tis = object_create(TIS, sizeof *tis, context);
    tis->domain = take_object(command, OBJECT_CONTEXT + 0x128, DOMAIN, &tis->object);
    return &tis->object;
}

static struct object *q_counter_create(struct command *command, struct object *context) {
    command_expect(command, "ALLOC_Q_COUNTER", 16, 16);
    if (!context->device->q_counters)
        return NULL;
    return object_create(Q_COUNTER, sizeof(struct q_counter), context);
}

static const struct creator {
    uint16_t opcode;
    enum kind kind;
    struct object *(*create)(struct command *command, struct object *context);
} creators[] = {
    {0x400, CQ, cq_create},         {0x771, Q_COUNTER, q_counter_create},
    {0x816, DOMAIN, domain_create}, {0x900, TIR, tir_create},
    {0x904, SQ, sq_create},         {0x908, RQ, rq_create},
    {0x912, TIS, tis_create},       {0x916, RQT, rqt_create},
};

static const struct creator *creator_for(uint16_t opcode) {
    for (size_t i = 0; i < COUNT_OF(creators); i++)
        if (creators[i].opcode == opcode)
            return &creators[i];
    violation(1, "unknown creation command %#x", opcode);
}

static struct object *devx_object_of(const struct mlx5dv_devx_obj *handle) {
    for (size_t i = 0; i < COUNT_OF(creators); i++) {
        struct object *object = object_find(creators[i].kind, handle);
        if (object)
            return object;
    }
    violation(1, "%p is not a live DEVX object", (const void *)handle);
}

struct mlx5dv_devx_obj *mlx5dv_devx_obj_create(struct ibv_context *handle, const void *in,
                                               size_t in_length, void *out, size_t out_length) {
    LOCKED;
    struct object *context = object_of(CONTEXT, handle);
    struct command command;
    command_begin(&command, in, in_length, out, out_length);
    const struct creator *creator = creator_for(command.opcode);
    struct object *object =
        call_fails(__func__, EREMOTEIO) ? NULL : creator->create(&command, context);
    if (command_end(&command, object ? STATUS_OK : NO_RESOURCES) != 0 || !object)
        return NULL;
    set_bits(command.output, 0x48, 24, object->number);
    return object->handle;
}

static void move_queue(struct gw_raw_queue *queue, enum state state) {
    if (queue->object.kind == RQ) {
        rq_release_buffers((struct rq *)queue);
    } else {
        // A doorbell that came before this command must be judged by the state it found.
        uar_take_doorbells(queue->object.device);
        sq_release_buffers((struct sq *)queue);
        if (state == RST)
            sq_discard((struct sq *)queue);
    }
    queue_set_state(queue, state);
}

static uint8_t modify_queue(struct gw_raw_queue *queue, struct command *command) {
    uint32_t number = queue->object.number;
    take_within(command, 0x48, 24, "the queue number", number, number);
    unsigned from = take(command, 0x40, 4);
    unsigned to = take(command, OBJECT_CONTEXT + 0x8, 4);
    REQUIRE(to == RST   ? from == RDY || from == ERR
            : to == RDY ? from == RST
                        : to == ERR && from == RDY,
            1, "%s moves queue %#x from state %u to %u", command->name, number, from, to);
    if (to == RST && queue->state == RDY && queue->object.device->fails_before_reset)
        queue_fail(queue);
    // The driver may not have seen the error yet, so this is a refusal and not its fault.
    if (from == RDY && queue->failed_by_itself)
        return BAD_RESOURCE_STATE;
    REQUIRE(from == queue->state, 1, "%s gives state %u for queue %#x, which is in state %u",
            command->name, from, number, queue->state);
    if (!queue->has_started && call_fails("mlx5dv_devx_obj_modify", EREMOTEIO))
        return NO_RESOURCES;
    move_queue(queue, to);
    return STATUS_OK;
}

int mlx5dv_devx_obj_modify(struct mlx5dv_devx_obj *handle, const void *in, size_t in_length,
                           void *out, size_t out_length) {
    LOCKED;
    struct object *object = devx_object_of(handle);
    if (object->device->is_dead)
        return errno = EIO;
    struct command command;
    command_begin(&command, in, in_length, out, out_length);
    REQUIRE((object->kind == RQ && command.opcode == MODIFY_RQ) ||
                (object->kind == SQ && command.opcode == MODIFY_SQ),
            1, "command %#x cannot modify %s %#x", command.opcode, kind_names[object->kind],
            object->number);
    command_expect(&command, object->kind == RQ ? "MODIFY_RQ" : "MODIFY_SQ", 272, 16);
    return command_end(&command, modify_queue((struct gw_raw_queue *)object, &command));
}

static int query_queue(const struct gw_raw_queue *queue, struct command *command) {
    bool sends = queue->object.kind == SQ;
    command_expect(command, sends ? "QUERY_SQ" : "QUERY_RQ", 16, 272);
    take_within(command, 0x48, 24, "the queue number", queue->object.number, queue->object.number);
    set_bits(command->output, OBJECT_CONTEXT + 0x8, 4, queue->state);
    set_bits(command->output, WQ_CONTEXT + 0xc0, 32, // hw_counter
             (uint16_t)(sends ? ((const struct sq *)queue)->executed : queue->completed));
    return command_end(command, STATUS_OK);
}

int mlx5dv_devx_obj_query(struct mlx5dv_devx_obj *handle, const void *in, size_t in_length,
                          void *out, size_t out_length) {
    LOCKED;
    struct object *object = devx_object_of(handle);
    if (object->device->is_dead)
        return errno = EIO;
    struct command command;
    command_begin(&command, in, in_length, out, out_length);
    if ((object->kind == RQ && command.opcode == QUERY_RQ) ||
        (object->kind == SQ && command.opcode == QUERY_SQ))
        return query_queue((struct gw_raw_queue *)object, &command);
    REQUIRE(object->kind == Q_COUNTER && command.opcode == QUERY_Q_COUNTER, 1,
            "command %#x cannot query %s %#x", command.opcode, kind_names[object->kind],
            object->number);
    command_expect(&command, "QUERY_Q_COUNTER", 32, 256);
    take_within(&command, 0xf8, 8, "counter_set_id", object->number, object->number);
    struct q_counter *counter = (struct q_counter *)object;
    set_bits(command.output, 0x180, 32, counter->out_of_buffer);
    if (take(&command, 0xc0, 1)) // clear
        counter->out_of_buffer = 0;
    return command_end(&command, STATUS_OK);
}

int mlx5dv_devx_obj_destroy(struct mlx5dv_devx_obj *handle) {
    LOCKED;
    struct object *object = devx_object_of(handle);
    if (object->kind != RQ && object->kind != SQ) {
        object_destroy(object);
        return 0;
    }
    move_queue((struct gw_raw_queue *)object, RST);
    if (object->kind == RQ)
        free(((struct rq *)object)->slots);
    else
        free(((struct sq *)object)->wqes);
    queue_destroy((struct gw_raw_queue *)object);
    return 0;
}
