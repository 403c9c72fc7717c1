"""Prints the licence notices of all that is linked into the program."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import TypedDict

ROOT = Path(__file__).parent.parent
# Files are looked for at any depth, since a crate that wraps a C library keeps that library's notice with its source.
NOTICE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)
# Cargo knows it only as a build dependency, but what it builds is linked in.
BUILT = "luajit-src"
RULE = "=" * 79
PREAMBLE = """\
Plimsoll holds Rust's standard library, whose notices are in COPYRIGHT-library.html,
and the crates below. Their notices follow the list. A crate that comes without one is
under the same text as the others of its licence. Where there is a choice of licences,
as for zstd, Plimsoll does not take the GPL.
"""


class Package(TypedDict):
    name: str
    version: str
    license: str
    authors: list[str]
    repository: str | None
    source: str | None
    manifest_path: str


def cargo(arguments: str) -> str:
    return subprocess.check_output(
        ["cargo", *arguments.split()], cwd=ROOT, encoding="utf-8"
    )


def linked() -> list[Package]:
    tree = cargo(
        "tree --locked --package plimsoll --edges normal,no-proc-macro --prefix none"
    )
    names = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = cargo(
        "metadata --locked --format-version 1 --filter-platform host-tuple"
    )
    packages: list[Package] = json.loads(metadata)["packages"]
    return [
        it
        for it in packages
        if it["source"]
        and ((it["name"], f"v{it['version']}") in names or it["name"] == BUILT)
    ]


def main() -> None:
    print(PREAMBLE)
    holders: dict[str, list[str]] = defaultdict(list)
    for package in linked():
        name, home = (
            f"{package['name']} {package['version']}",
            Path(package["manifest_path"]).parent,
        )
        print(
            f"{name}: {package['license']}",
            *package["authors"],
            package["repository"] or "",
            sep="\n    ",
        )
        for file in sorted(home.rglob("*")):
            if file.is_file() and NOTICE.match(file.name):
                holders[file.read_text(encoding="utf-8").strip()].append(
                    f"{name}: {file.relative_to(home)}"
                )
    for text, files in holders.items():
        print("", RULE, *files, RULE, text, sep="\n")


if __name__ == "__main__":
    main()
