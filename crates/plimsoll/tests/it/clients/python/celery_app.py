"""A Celery application with one server as broker and result backend, and its worker."""

from __future__ import annotations

import redis
from celery import Celery, Task, chord
from harness import PATIENCE, URL, report_success, running, wait_until

app = Celery("celery_app", broker=f"{URL}/0", backend=f"{URL}/1")


@app.task
def add(left: int, right: int) -> int:
    return left + right


@app.task
def total(numbers: list[int]) -> int:
    return sum(numbers)


@app.task(bind=True, max_retries=3, default_retry_delay=0)
def succeed_after(task: Task[[int], int], failures: int) -> int:
    if task.request.retries < failures:
        raise task.retry(exc=ValueError("not yet"))
    return task.request.retries


def a_chain_passes_each_result_on() -> None:
    assert (add.s(1, 2) | add.s(3) | add.s(4)).delay().get(PATIENCE) == 10


def a_chord_joins_its_results() -> None:
    doubles = [add.s(number, number) for number in range(50)]
    assert chord(doubles)(total.s()).get(PATIENCE) == 2450


def a_task_is_retried_until_its_limit() -> None:
    assert succeed_after.delay(2).get(PATIENCE) == 2
    hopeless = succeed_after.delay(4)
    assert repr(hopeless.get(PATIENCE, propagate=False)) == "ValueError('not yet')"
    assert hopeless.state == "FAILURE"


def a_task_waits_for_its_eta() -> None:
    distant = add.apply_async((1, 1), countdown=3000)
    assert add.apply_async((2, 2), countdown=0.2).get(PATIENCE) == 4
    assert distant.state == "PENDING"
    scheduled = app.control.inspect(timeout=PATIENCE, limit=1).scheduled()
    assert scheduled is not None
    (waiting,) = scheduled["worker@localhost"]
    assert waiting["request"]["id"] == distant.id


def main() -> None:
    broker = redis.Redis.from_url(URL, socket_timeout=PATIENCE)
    early = add.delay(20, 22)
    assert broker.llen("celery") == 1
    options = "--concurrency 2 --hostname worker@localhost --task-events"
    with running(f"celery --app celery_app worker {options}") as worker:
        assert early.get(PATIENCE) == 42
        a_chain_passes_each_result_on()
        a_chord_joins_its_results()
        a_task_is_retried_until_its_limit()
        a_task_waits_for_its_eta()
        wait_until("the rest is acknowledged", lambda: broker.hlen("unacked") == 1)
        app.control.shutdown()
        assert worker.wait(PATIENCE) == 0
    # The worker hands back the task whose time has not come.
    assert (broker.llen("celery"), broker.hlen("unacked")) == (1, 0)
    report_success()


if __name__ == "__main__":
    main()
