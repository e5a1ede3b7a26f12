"""What checking a witness costs, beside the real call that it saves, in the same run.

    python -m benchmarks.witness_cost

Needs the servers that tests/servers/install brings.
"""

import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from statistics import median

from mcp_specproxy.config.tools import WitnessSettings
from mcp_specproxy.policy.witnesses.files import COARSEST_TICK_NS
from mcp_specproxy.policy.witnesses.plan import WitnessPlan
from tests.support.programs import program
from tests.support.repository import git, make_repository
from tests.support.wire import Client

SIZES = (200, 2000, 4500)
FILES_IN_A_FOLDER = 20


def repository_of(folder, files):
    make_repository(folder)
    for number in range(files):
        package = folder / f"package{number // FILES_IN_A_FOLDER}"
        package.mkdir(exist_ok=True)
        (package / f"module{number}.py").write_text(f"value = {number}\n" * 300)
    # Files as old as a working session's are compared by their stamps.
    time.sleep(COARSEST_TICK_NS / 1e9)
    git(folder, "add", ".")
    git(folder, "-c", "gc.auto=0", "commit", "-m", "Add modules")
    return folder


def milliseconds(work):
    return median(timeit.repeat(work, number=1, repeat=15)) * 1000


def row(client, tool, note, kind, argument, path):
    arguments = {argument: str(path)}
    witness = WitnessPlan(WitnessSettings(kind=kind, argument=argument), arguments, None).take()
    check = milliseconds(witness.intact)
    call = milliseconds(partial(client.call, tool, **arguments))
    assert witness.intact()
    print(f"| `{tool}`{note} | {check:.1f} | {call:.1f} | {check / call:.2f} |", flush=True)


def main():
    print("| Call | Check, ms | Real call, ms | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        roots = {size: repository_of(Path(scratch, str(size)), size) for size in SIZES}
        root = roots[SIZES[1]]
        with Client([program("mcp-server-filesystem"), scratch]) as client:
            row(client, "read_text_file", "", "file", "path", root / "package0" / "module0.py")
            row(client, "list_directory", "", "listing", "path", root / "package0")
            row(client, "directory_tree", f", {SIZES[1]:,} files", "tree_listing", "path", root)
        with Client([program("mcp-server-git")], env={"GIT_OPTIONAL_LOCKS": "0"}) as client:
            row(client, "git_log", "", "git_history", "repo_path", root)
            for size, root in roots.items():
                row(client, "git_status", f", {size:,} files", "git", "repo_path", root)


if __name__ == "__main__":
    main()
