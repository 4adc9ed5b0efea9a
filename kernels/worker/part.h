// The step of a worker's part, as fused_step is that of a fused worker.
#pragma once

#include "kernels/worker/processor.h"
#include "kernels/worker/receiver.h"
#include "kernels/worker/sender.h"

// Every thread calls it, and gets the same answer. A drain starts at the receiver, and its last
// burst goes once round the parts.
DEVICE enum step part_step(struct worker *worker) {
    const struct step_plan *plan = &worker->plan;
    u32 role = worker->role;
    bool drain_commanded = thread_is_leader() && worker->command == COMMAND_DRAIN;
    worker_poll(worker);
    block_sync();
    if (thread_is_leader() && role == ROLE_RECEIVER)
        receiver_plan_step(worker, drain_commanded);
    else if (thread_is_leader() && role == ROLE_PROCESSOR)
        processor_plan_step(worker);
    else if (thread_is_leader())
        sender_plan_step(worker);
    block_sync();

    enum step step = (enum step)plan->step;
    if (plan_has_work(plan)) {
        if (role == ROLE_RECEIVER)
            receiver_work(worker);
        else if (role == ROLE_PROCESSOR)
            processor_work(worker);
        else
            sender_work(worker);
        block_sync();
    }
    step = hooks_after_step(worker, step);
    worker_finish_step(worker);
    return step;
}
