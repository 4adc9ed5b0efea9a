// The step of a worker's part, as fused_step is that of a fused worker.
#pragma once

#include "kernels/parts/processor.h"
#include "kernels/parts/receiver.h"
#include "kernels/parts/sender.h"

// Every lane calls it, and gets the same answer. A drain starts at the receiver, and its last
// parcel goes once round the parts.
DEVICE enum step part_step(struct worker *worker) {
    const struct agenda *agenda = &worker->agenda;
    u32 role = worker->plan.role;
    bool drain_ordered = lane_leads() && worker->order == ORDER_DRAIN;
    worker_poll(worker);
    lanes_sync();
    if (lane_leads() && role == ROLE_RECEIVER)
        receiver_set_agenda(worker, drain_ordered);
    else if (lane_leads() && role == ROLE_PROCESSOR)
        processor_set_agenda(worker);
    else if (lane_leads())
        sender_set_agenda(worker);
    lanes_sync();

    enum step step = (enum step)agenda->step;
    if (agenda_has_work(agenda)) {
        if (role == ROLE_RECEIVER)
            receiver_work(worker);
        else if (role == ROLE_PROCESSOR)
            processor_work(worker);
        else
            sender_work(worker);
        lanes_sync();
    }
    step = worker_serve_schedules(worker, step);
    worker_finish_step(worker);
    return step;
}
