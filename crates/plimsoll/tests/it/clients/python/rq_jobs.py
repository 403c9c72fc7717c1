"""Gives jobs to an RQ worker that has a scheduler."""

from datetime import timedelta

import redis
from harness import PATIENCE, URL, report_success, running, wait_until
from rq import Queue, Retry, Worker
from rq.command import send_shutdown_command, send_stop_job_command
from rq.job import Job, JobStatus


def wait_for(job: Job, status: JobStatus) -> None:
    wait_until(f"{job.description} is {status}", lambda: job.get_status() == status)


def a_job_waits_for_the_one_it_depends_on(queue: Queue) -> None:
    first = queue.create_job("operator.add", args=(1, 2))
    first.save()
    second = queue.enqueue("operator.mul", 6, 7, depends_on=first)
    assert second.get_status() == JobStatus.DEFERRED
    queue.enqueue_job(first)
    wait_for(second, JobStatus.FINISHED)
    assert (first.return_value(), second.return_value()) == (3, 42)


def a_failing_job_is_retried_and_then_kept(queue: Queue) -> None:
    job = queue.enqueue("operator.truediv", 1, 0, retry=Retry(max=2))
    wait_for(job, JobStatus.FAILED)
    assert queue.failed_job_registry.get_job_ids() == [job.id]
    assert Job.fetch(job.id, queue.connection).retries_left == 0
    result = job.latest_result()
    assert result is not None and "ZeroDivisionError" in str(result.exc_string)


def the_scheduler_releases_what_is_due(queue: Queue) -> None:
    distant = queue.enqueue_in(timedelta(hours=1), "operator.neg", 1)
    soon = queue.enqueue_in(timedelta(seconds=1), "operator.neg", 2)
    wait_for(soon, JobStatus.FINISHED)
    assert soon.return_value() == -2
    assert queue.scheduled_job_registry.get_job_ids() == [distant.id]


def a_running_job_is_stopped_by_a_message(queue: Queue) -> None:
    client = queue.connection
    job = queue.enqueue("rq_jobs.wait_for_nothing")
    assert client.blpop(["running"], PATIENCE) is not None
    send_stop_job_command(client, job.id)
    wait_for(job, JobStatus.STOPPED)


def wait_for_nothing() -> None:
    client = redis.Redis.from_url(URL, socket_timeout=None)
    client.rpush("running", "yes")
    client.blpop(["nothing"], PATIENCE)


def main() -> None:
    client = redis.Redis.from_url(URL, socket_timeout=2 * PATIENCE)
    queue = Queue(connection=client)
    with running(f"rq.cli worker --url {URL} --name only --with-scheduler"):
        a_job_waits_for_the_one_it_depends_on(queue)
        a_failing_job_is_retried_and_then_kept(queue)
        the_scheduler_releases_what_is_due(queue)
        a_running_job_is_stopped_by_a_message(queue)
        (worker,) = Worker.all(client)
        assert (worker.name, worker.successful_job_count) == ("only", 3)
        assert client.pubsub_channels() == [b"rq:pubsub:only"]
        send_shutdown_command(client, worker.name)
        # Its exit can take a minute more: if this reply reaches its listening thread before the order to stop
        # does, that thread sleeps out its timeout.
        wait_until(
            "the worker has unsubscribed", lambda: client.pubsub_channels() == []
        )
    assert Worker.all(client) == []
    report_success()


if __name__ == "__main__":
    main()
