"""Uses a server as an application would. Usage: redis_py.py PORT PROTOCOL."""

import sys

import redis


def strings_keep_their_bytes_and_lifetimes(client: redis.Redis) -> None:
    assert client.set("k", b"\x00\xff", ex=1000) is True
    assert client.set("k", "other", nx=True) is None
    assert client.mget("k", "missing") == [b"\x00\xff", None]
    assert 0 < client.ttl("k") <= 1000
    assert client.incrbyfloat("f", 0.1) == 0.1
    assert client.incrbyfloat("f", 0.2) == 0.3


def a_pipeline_keeps_its_order_around_an_error(client: redis.Redis) -> None:
    client.set("text", "abc")
    pipeline = client.pipeline(transaction=False)
    pipeline.incr("text")
    for _ in range(5000):
        pipeline.incr("n")
    error, *counts = pipeline.execute(raise_on_error=False)
    assert isinstance(error, redis.ResponseError)
    assert counts == list(range(1, 5001))


def increment_under_watch(client: redis.Redis, *, disturbed: bool) -> bool:
    with client.pipeline() as pipeline:
        pipeline.watch("n")  # type: ignore[no-untyped-call]
        if disturbed:
            client.set("n", 10)
        pipeline.multi()
        pipeline.incr("n")
        try:
            pipeline.execute()
        except redis.WatchError:
            return False
        return True


def a_transaction_runs_unless_a_watched_key_changes(client: redis.Redis) -> None:
    assert not increment_under_watch(client, disturbed=True)
    assert increment_under_watch(client, disturbed=False)
    assert client.get("n") == b"11"


def scan_iter_finds_the_keys_that_match(client: redis.Redis) -> None:
    names = {f"user:{number}".encode() for number in range(2000)}
    client.mset({name: "v" for name in names | {b"other"}})
    assert set(client.scan_iter(match="user:*", count=50)) == names


def info_is_parsed(client: redis.Redis) -> None:
    client.set("k", "v", ex=1000)
    info = client.info()
    version = [int(part) for part in info["redis_version"].split(".")]
    assert version >= [7, 4]
    assert info["maxmemory_policy"] == "noeviction"
    assert info["used_memory"] > 0
    assert (info["db0"]["keys"], info["db0"]["expires"]) == (1, 1)
    assert client.info("commandstats")["cmdstat_set"]["calls"] > 0


def client_list_shows_the_library(client: redis.Redis) -> None:
    own_id = str(client.client_id())
    (own,) = (entry for entry in client.client_list() if entry["id"] == own_id)
    assert own["name"] == "application"
    assert own["lib-name"].startswith("redis-py")
    assert own["resp"] == str(client.get_connection_kwargs()["protocol"])


def main() -> None:
    port, protocol = map(int, sys.argv[1:])
    client = redis.Redis(
        host="127.0.0.1",
        port=port,
        protocol=protocol,
        client_name="application",
        socket_timeout=60,
    )
    for check in (
        strings_keep_their_bytes_and_lifetimes,
        a_pipeline_keeps_its_order_around_an_error,
        a_transaction_runs_unless_a_watched_key_changes,
        scan_iter_finds_the_keys_that_match,
        info_is_parsed,
        client_list_shows_the_library,
    ):
        client.flushall()
        check(client)
    print("All checks passed")


if __name__ == "__main__":
    main()
