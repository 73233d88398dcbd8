"""Temporal's development server on a SQLite file, with one worker in this process."""

from datetime import timedelta

from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.peers.common import STEPS, steps_per_second

QUEUE = "chain"
SERVER_OPTIONS = [
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=FULL",
    "--dynamic-config-value=frontend.enableServerVersionCheck=false",
]


@activity.defn
async def one() -> int:
    return 1


@workflow.defn
class Count:
    @workflow.run
    async def run(self, local: bool) -> int:
        execute = workflow.execute_local_activity if local else workflow.execute_activity
        total = 0
        for _ in range(STEPS):
            total += await execute(one, start_to_close_timeout=timedelta(minutes=10))
        return total


async def chain(instances, waves, folder, program, local):
    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=program,
        dev_server_database_filename=f"{folder}/temporal.sqlite",
        dev_server_log_level="never",
        dev_server_extra_args=SERVER_OPTIONS,
    )
    client = server.client

    def run_one(name):
        return client.execute_workflow(Count.run, local, id=name, task_queue=QUEUE)

    runner = UnsandboxedWorkflowRunner()
    worker = Worker(client, task_queue=QUEUE, workflows=[Count], activities=[one], workflow_runner=runner)
    async with server, worker:
        return await steps_per_second(run_one, instances, waves)
