"""Uses Django's Redis cache backend, directly and for sessions and pages."""

from datetime import date

import django
from django.conf import settings
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache
from django.http import HttpRequest, HttpResponse
from django.test import RequestFactory
from django.views.decorators.cache import cache_page
from harness import URL, report_success, wait_until


def objects_come_back_whole() -> None:
    profile = {"born": date(1815, 12, 10), "photo": bytes(range(256)) * 1000}
    cache.set("profile", profile)
    assert not cache.add("profile", "another")
    assert cache.get("profile") == profile
    assert cache.get("profile", version=2) is None
    assert cache.delete("profile")
    assert cache.get_or_set("profile", "fresh") == "fresh"


def many_keys_are_handled_at_once() -> None:
    squares = {f"square:{number}": number**2 for number in range(500)}
    assert cache.set_many(squares, timeout=1000) == []
    assert cache.get_many([*squares, "missing"]) == squares
    assert cache.incr("square:3", 10) == 19
    cache.delete_many(list(squares)[1:])
    assert cache.get_many(squares) == {"square:0": 0}
    cache.clear()
    assert not cache.has_key("square:0")


def a_touch_changes_the_lifetime() -> None:
    cache.set_many({"kept": 1, "brief": 2}, timeout=1000)
    assert cache.touch("kept", None)
    assert cache.touch("brief", 1)
    assert not cache.touch("missing")
    wait_until("the key expires", lambda: not cache.has_key("brief"))
    assert cache.get("kept") == 1


def a_session_lasts_until_it_is_flushed() -> None:
    session = SessionStore()
    session["basket"] = ["rope"]
    session.save()
    key = session.session_key
    assert SessionStore(key)["basket"] == ["rope"]
    session.flush()
    assert "basket" not in SessionStore(key)


def a_page_is_rendered_once() -> None:
    rendered = []

    @cache_page(1000)
    def view(request: HttpRequest) -> HttpResponse:
        rendered.append(request.path)
        return HttpResponse(request.path)

    pages = [view(RequestFactory().get(path)).content for path in ("/a", "/b", "/a")]
    assert pages == [b"/a", b"/b", b"/a"]
    assert rendered == ["/a", "/b"]


def main() -> None:
    backend = "django.core.cache.backends.redis.RedisCache"
    settings.configure(
        ALLOWED_HOSTS=["testserver"],
        CACHES={"default": {"BACKEND": backend, "LOCATION": f"{URL}/1"}},
    )
    django.setup()
    objects_come_back_whole()
    many_keys_are_handled_at_once()
    a_touch_changes_the_lifetime()
    a_session_lasts_until_it_is_flushed()
    a_page_is_rendered_once()
    report_success()


if __name__ == "__main__":
    main()
