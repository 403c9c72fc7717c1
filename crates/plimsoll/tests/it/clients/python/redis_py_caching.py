"""Uses redis-py's client-side cache, which RESP3 invalidations keep fresh."""

import redis
from harness import PATIENCE, URL, report_success, wait_until
from redis.cache import CacheConfig


def repeated_reads_stay_local(cached: redis.Redis, other: redis.Redis) -> None:
    other.set("price", 1)
    assert [cached.get("price") for _ in range(100)] == [b"1"] * 100
    assert other.info("commandstats")["cmdstat_get"]["calls"] == 1
    assert other.info("clients")["tracking_clients"] == 1


def each_write_by_another_is_seen(cached: redis.Redis, other: redis.Redis) -> None:
    assert cached.hgetall("user") == {}
    other.hset("user", "name", "Ada")
    wait_until("the field appears", lambda: cached.hgetall("user") == {b"name": b"Ada"})
    other.delete("user")
    wait_until("the hash goes", lambda: cached.hgetall("user") == {})


def an_expiry_is_seen(cached: redis.Redis, other: redis.Redis) -> None:
    other.set("offer", "v")
    assert cached.get("offer") == b"v"
    other.pexpire("offer", 100)
    wait_until("the key expires", lambda: cached.get("offer") is None)


def a_flush_is_seen(cached: redis.Redis, other: redis.Redis) -> None:
    other.mset({"a": 1, "b": 2})
    assert cached.mget("a", "b") == [b"1", b"2"]
    other.flushall()
    wait_until("the keys go", lambda: cached.mget("a", "b") == [None, None])


def main() -> None:
    other = redis.Redis.from_url(URL, socket_timeout=PATIENCE)
    cached = redis.Redis.from_url(
        URL, protocol=3, cache_config=CacheConfig(), socket_timeout=PATIENCE
    )
    for check in (
        repeated_reads_stay_local,
        each_write_by_another_is_seen,
        an_expiry_is_seen,
        a_flush_is_seen,
    ):
        check(cached, other)
    report_success()


if __name__ == "__main__":
    main()
