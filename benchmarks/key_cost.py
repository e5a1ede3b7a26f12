"""What a key costs, beside `json.dumps(sort_keys=True)` of the same arguments in the same run.

python -m benchmarks.key_cost
"""

import json
import timeit
from functools import partial

from specproxy_canonicalizers import Canonicalizer, EntityIndex
from specproxy_canonicalizers.sql.layout import plain_layout

SCHEMA = {"properties": {"page": {"default": 1}, "per_page": {"default": 30}}}
FILTER = {"and": [{"property": "Status", "select": {"equals": "Open"}}, {"property": "Due", "date": {}}]}
SQL = "-- Largest customers\nSELECT c.name, sum(o.total) FROM customers c JOIN orders o USING (id) GROUP BY 1"
CASES = {
    "three strings": ({}, {"owner": "acme", "repo": "api", "state": "open"}),
    "nested filter": ({}, {"database_id": "d9824bdc", "filter": FILTER}),
    "path": ({"path": "path"}, {"path": "./src/app/main.py"}),
    "path with `..`": ({"path": "path"}, {"path": "lib/../bin/env"}),
    "URL": (
        {"url": {"url": {"tracking": "drop"}}},
        {"url": "HTTPS://Example.com/a/../%7eb?q=1&utm_source=x"},
    ),
    "four rules": (
        {"id": "uuid", "tags": ["case", "unordered"], "since": "datetime"},
        {"id": "123E4567E89B12D3A456426614174000", "tags": ["B", "a"], "since": "2024-03-01 14:00+02:00"},
    ),
    "entity among 1,000": ({"project": "entity"}, {"project": "Project 500"}),
    "SQL, seen before": ({"sql": "sql"}, {"sql": SQL}),
}


def microseconds(work):
    return min(timeit.repeat(work, number=200, repeat=25)) / 200 * 1e6


def row(name, arguments, work):
    cost = microseconds(work)
    baseline = microseconds(partial(json.dumps, arguments, sort_keys=True))
    print(f"| {name} | {cost:.0f} | {cost / baseline:.1f} |")


def main():
    entities = EntityIndex()
    entities.observe([{"id": number, "name": f"Project {number}"} for number in range(1000)])
    print("| Arguments | µs | Times `json.dumps` |\n|---|---|---|")
    for name, (rules, arguments) in CASES.items():
        row(name, arguments, partial(Canonicalizer(SCHEMA, rules, "/usr", entities).key, arguments))
    keys = Canonicalizer(SCHEMA, {"sql": "sql"})
    row("SQL, first time", {"sql": SQL}, lambda: (plain_layout.cache_clear(), keys.key({"sql": SQL})))


if __name__ == "__main__":
    main()
