"""Uses redis-py's Lock, which releases and extends itself with scripts."""

from concurrent.futures import ThreadPoolExecutor

import redis
from harness import PATIENCE, URL, report_success, wait_until
from redis.exceptions import LockNotOwnedError


def only_one_thread_holds_the_lock(client: redis.Redis) -> None:
    def add_without_incr(_: int) -> None:
        with client.lock("lock", sleep=0.001, blocking_timeout=PATIENCE):
            client.set("n", int(client.get("n") or 0) + 1)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add_without_incr, range(400)))
    assert client.mget("n", "lock") == [b"400", None]


def the_holder_extends_its_lease(client: redis.Redis) -> None:
    with client.lock("lock", timeout=1000) as lock:
        lock.extend(5000)
        assert 5000 < client.ttl("lock") <= 6000
        lock.reacquire()
        assert 0 < client.ttl("lock") <= 1000


def a_lapsed_holder_cannot_release_the_next_one(client: redis.Redis) -> None:
    lapsed, successor = client.lock("lock", timeout=0.01), client.lock("lock")
    assert lapsed.acquire(blocking=False)
    wait_until("the lease ends", lambda: successor.acquire(blocking=False))
    try:
        lapsed.release()
    except LockNotOwnedError:
        assert successor.owned()
    else:
        raise AssertionError("a lock was released by its former holder")


def main() -> None:
    client = redis.Redis.from_url(URL, socket_timeout=PATIENCE)
    for check in (
        only_one_thread_holds_the_lock,
        the_holder_extends_its_lease,
        a_lapsed_holder_cannot_release_the_next_one,
    ):
        client.flushall()
        check(client)
    report_success()


if __name__ == "__main__":
    main()
