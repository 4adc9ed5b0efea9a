// One step of a worker or of a part: poll, let the leader plan, and do the planned work.
#pragma once

#include "kernels/worker/fused.h"
#include "kernels/worker/processor.h"
#include "kernels/worker/receiver.h"
#include "kernels/worker/sender.h"

// Every thread calls it, and gets the same answer. `in_parts` is a constant on a GPU. Among parts,
// a drain starts at the receiver, whose last burst goes once round all of them.
DEVICE enum step worker_step(struct worker *worker, bool in_parts) {
    const struct step_plan *plan = &worker->plan;
    u32 role = worker->role;
    bool drain_commanded = thread_is_leader() && worker->command == COMMAND_DRAIN;
    worker_poll(worker);
    block_sync();
    if (thread_is_leader() && !in_parts)
        fused_plan_step(worker, drain_commanded);
    else if (thread_is_leader() && role == ROLE_RECEIVER)
        receiver_plan_step(worker, drain_commanded);
    else if (thread_is_leader() && role == ROLE_PROCESSOR)
        processor_plan_step(worker);
    else if (thread_is_leader())
        sender_plan_step(worker);
    block_sync();

    enum step step = (enum step)plan->step;
    if (plan_has_work(plan)) {
        if (!in_parts)
            fused_work(worker);
        else if (role == ROLE_RECEIVER)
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
