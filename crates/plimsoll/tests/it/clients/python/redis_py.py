"""Uses redis-py as an application would. Usage: redis_py.py PROTOCOL."""

import sys

import redis
from harness import PATIENCE, URL, report_success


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


def hashes_and_sets_hold_their_members(client: redis.Redis) -> None:
    assert client.hset("user", mapping={"name": "Ada", "visits": 1}) == 2
    assert client.hincrby("user", "visits", 2) == 3
    assert client.hgetall("user") == {b"name": b"Ada", b"visits": b"3"}
    assert client.hexpire("user", 1000, "visits", "missing") == [1, -2]
    client.sadd("evens", *range(0, 3000, 2))
    client.sadd("thirds", *range(0, 3000, 3))
    assert client.sinterstore("both", ["evens", "thirds"]) == 500
    assert set(map(int, client.sscan_iter("both"))) == set(range(0, 3000, 6))


def lists_and_sorted_sets_keep_their_order(client: redis.Redis) -> None:
    client.rpush("queue", "a", "b", "c")
    assert client.blmove("queue", "taken", PATIENCE) == b"a"
    assert client.lrange("queue", 0, -1) == [b"b", b"c"]
    client.zadd("board", {"ada": 1.5, "bob": 3, "cy": 2})
    assert client.zincrby("board", 2, "ada") == 3.5
    assert client.zrange("board", 0, -1, desc=True) == [b"ada", b"bob", b"cy"]


def a_group_holds_entries_until_they_are_acknowledged(client: redis.Redis) -> None:
    client.xgroup_create("log", "readers", mkstream=True)
    first, second = (client.xadd("log", {"n": number}) for number in (1, 2))
    client.xreadgroup("readers", "ada", {"log": ">"})
    assert client.xack("log", "readers", first) == 1
    _, claimed, _ = client.xautoclaim("log", "readers", "bob", 0)
    assert claimed == [(second, {b"n": b"2"})]
    assert client.xpending("log", "readers")["consumers"] == [
        {"name": b"bob", "pending": 1}
    ]


def a_subscriber_hears_channels_patterns_and_keys(client: redis.Redis) -> None:
    with client.pubsub() as subscriber:

        def hear() -> tuple[str, bytes, object]:
            message = subscriber.get_message(timeout=PATIENCE)
            return message["type"], message["channel"], message["data"]

        subscriber.subscribe("news")
        assert hear() == ("subscribe", b"news", 1)
        subscriber.psubscribe("__keyevent@0__:*")
        assert hear() == ("psubscribe", b"__keyevent@0__:*", 2)
        assert client.publish("news", b"\x00\xff") == 1
        assert hear() == ("message", b"news", b"\x00\xff")
        client.config_set("notify-keyspace-events", "Ex")
        client.set("brief", "v", px=1)
        assert hear() == ("pmessage", b"__keyevent@0__:expired", b"brief")


def a_script_is_loaded_again_after_a_flush(client: redis.Redis) -> None:
    add = client.register_script("""
        local order = cjson.decode(ARGV[1])
        return {order.item, redis.call('HINCRBY', KEYS[1], order.item, order.count)}
    """)
    order = '{"item": "rope", "count": 2}'
    assert add(["stock"], [order]) == [b"rope", 2]
    client.script_flush()
    with client.pipeline() as pipeline:
        add(["stock"], [order], client=pipeline)
        assert pipeline.execute() == [[b"rope", 4]]


def a_function_is_called_by_name(client: redis.Redis) -> None:
    library = """#!lua name=counters
        redis.register_function('bump', function(keys, args)
            return redis.call('INCRBY', keys[1], args[1])
        end)
    """
    assert client.function_load(library) == b"counters"
    assert [client.fcall("bump", 1, "n", "5") for _ in range(2)] == [5, 10]


def main() -> None:
    client = redis.Redis.from_url(
        URL,
        protocol=int(sys.argv[1]),
        client_name="application",
        socket_timeout=PATIENCE,
    )
    for check in (
        strings_keep_their_bytes_and_lifetimes,
        a_pipeline_keeps_its_order_around_an_error,
        a_transaction_runs_unless_a_watched_key_changes,
        scan_iter_finds_the_keys_that_match,
        info_is_parsed,
        client_list_shows_the_library,
        hashes_and_sets_hold_their_members,
        lists_and_sorted_sets_keep_their_order,
        a_group_holds_entries_until_they_are_acknowledged,
        a_subscriber_hears_channels_patterns_and_keys,
        a_script_is_loaded_again_after_a_flush,
        a_function_is_called_by_name,
    ):
        client.flushall()
        check(client)
    report_success()


if __name__ == "__main__":
    main()
