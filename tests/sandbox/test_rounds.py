"""Seeded rounds against a twin on which everything runs directly. SANDBOX_ROUNDS=1000 is the long form."""

import os
import random
import socket
import sys
import threading
import time
from contextlib import ExitStack, chdir, suppress

import pytest

from tests.sandbox.loop import FINISHED, STARTED, script_loop
from tests.sandbox.projects import repository, sh, tree

ROUNDS = int(os.environ.get("SANDBOX_ROUNDS", 12))
MIN_HITS = 2
SPELL = 6
# The proxy need not guess at all, so this wait may run out.
GUESS_WAIT_S = 0.6
PYTHON = f"{os.path.realpath(sys.executable)} -S"
COMMANDS = [
    # Not idempotent: a lost or doubled promotion shows in every later round.
    """n=$(cat src/* 2> /dev/null | cksum | cut -c1-3); echo $n >> runs; tail -n 3 runs; mkdir -p build
    rm -rf build/*; case $n in *[0-2]) mkdir -p build/x/empty;; *[3-5]) ln -s ../runs build/x;;
    *) echo $n > build/x; chmod 75$((n % 8)) build/x;; esac; exit $((n % 2))""",
    "git status --short; git log --oneline -3; find src build -printf '%p %m %y\\n' | sort | tee listing",
    "git add src; git diff --cached --stat",
    # What lies around the workspace: a sibling folder, a chain of symlinks, and an editable install.
    "cat ../library/* chain; ls ../library; test -e ../flag && echo flag; cat src/d",
    f"""{PYTHON} -B -c 'import site; site.addsitedir("../packages")
import app, shared; print(app.n, shared.n)'""",
    # Each test skips itself if its service is away.
    f"cat src/d; {PYTHON} -B ../services.py",
    "cat src/e; echo run >> dev.log; tail -n 2 dev.log",
]
WEIGHTS = [8, 2, 1, 5, 3, 4, 3]
SERVICES = """import socket
port = int(open('../port').read())
for family, address in ((socket.AF_UNIX, '../socket'), (socket.AF_INET, ('127.0.0.1', port))):
    with socket.socket(family) as service:
        print('skipped' if service.connect_ex(address) else service.recv(9))
"""
AROUND = """mkdir library packages; echo 0 > library/d; echo 1 > library/e; echo 'n = 0' > library/shared.py
ln -s library hop; ln -s hop/d last; ln -s ../last project/chain; echo 'n = 0' > project/app.py
printf "$PWD/library\\n$PWD/project\\n" > packages/editable.pth"""
EDITS = [
    "echo {n} > src/{name}",
    "echo {n} >> src/{name}",
    "cp -p src/{name} ../saved && tr 0-9 1-90 < ../saved > src/{name} && touch -r ../saved src/{name}",
    "rm -rf src/{name}",
    "rm -rf src/{name}; ln -s ../c.txt src/{name}",
    "rm -rf src/{name}; mkdir src/{name}",
    "chmod 7{digit}5 src/{name}",
    "mv src/{name} src/moved",
    "mkdir -p build; echo {n} > build/ignored",
    "git add -A; git commit -qm {n}",
    "git stash -q",
    "git status",
    "echo {n} > ../library/{name}",
    "rm -f ../library/{name}",
    "ln -sfn hop/{name} ../last",
    "ln -sfn library ../hop; rm ../flag || touch ../flag",
    "ln -sfn project/src ../hop",
    "echo 'n = {n}' > ../library/shared.py",
    "echo 'n = {n}' > app.py",
]


class Place:
    """A workspace with what lies around it: two services that come and go, and a program with an open log."""

    def __init__(self, folder, stack):
        self.folder, self.project = folder, repository(folder / "project")
        sh(folder, AROUND)
        (folder / "services.py").write_text(SERVICES)
        self._stack, self._log, self._services, self._asked = stack, None, {}, 0
        # A port that is bound but not listened on stays ours, and refuses connections.
        self._reserved = self._bound(socket.AF_INET, ("127.0.0.1", 0))
        (folder / "port").write_text(str(self._reserved.getsockname()[1]))

    def _bound(self, family, address):
        bound = self._stack.enter_context(socket.socket(family))
        if family == socket.AF_INET:
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        bound.bind(address)
        return bound

    def toggle(self, what):
        if what == "log":
            self._log = self._log.close() if self._log else self._open_log()
        elif service := self._services.pop(what, None):
            service.shutdown(socket.SHUT_RDWR)
            service.close()
            if what == "socket":
                (self.folder / "socket").unlink()
        else:
            with chdir(self.folder):
                where = (
                    (socket.AF_UNIX, "socket")
                    if what == "socket"
                    else (socket.AF_INET, self._reserved.getsockname())
                )
                service = self._services[what] = self._bound(*where)
            service.listen()
            self._stack.callback(self._stop, service)
            threading.Thread(target=self._serve, args=(service,), daemon=True).start()

    def _open_log(self):
        return self._stack.enter_context((self.project / "dev.log").open("a", buffering=1))

    def log(self, line):
        if self._log:
            print(line, file=self._log)

    def _stop(self, service):
        with suppress(OSError):
            service.shutdown(socket.SHUT_RDWR)

    def _serve(self, service):
        """It counts its clients, so a guess that reached it shows in every later answer."""
        with suppress(OSError):
            while True:
                with service.accept()[0] as client:
                    self._asked += 1
                    client.sendall(b"%d" % self._asked)


def think(agent, moment):
    before, deadline = agent.logged(moment), time.monotonic() + GUESS_WAIT_S
    agent.report("Edit")
    while agent.logged(moment) == before and time.monotonic() < deadline:
        time.sleep(0.005)


def edit(chance, places):
    if chance.random() < 0.2:
        what = chance.choice(["socket", "port", "log"])
        for place in places:
            place.toggle(what)
        return
    name, digit = chance.choice("defg"), chance.randrange(8)
    script = chance.choice(EDITS).format(name=name, digit=digit, n=chance.randrange(100, 999))
    # Git misses an edit that keeps size and time, unless it falls in another second than the last one.
    for place in places:
        sh(place.project, script + "; git add --renormalize src" * ("touch -r" in script), check=False)


@pytest.mark.timeout(180 + 3 * ROUNDS)
@pytest.mark.parametrize("route", ["exec", "mcp"])
@pytest.mark.integration
def test_edits_guesses_and_commits_leave_the_tree_and_answers_of_direct_runs(backend, tmp_path, route):
    chance = random.Random(f"{backend.name} {route} {os.environ.get('SANDBOX_SEED', '')}")
    with ExitStack() as stack:
        places = ours, twin = [Place(tmp_path / name, stack) for name in ("ours", "twin")]
        agent = stack.enter_context(script_loop(tmp_path, ours.project, route, backend.name))
        number = 0
        while number < ROUNDS or (agent.outcomes().count("hit") < MIN_HITS and number < 10 * ROUNDS):
            # A command that was refused three times is left alone, so each one changes its name now and then.
            if number % SPELL == 0:
                script = f"sleep 0.05; exec 2>&1; : {number}; " + chance.choices(COMMANDS, WEIGHTS)[0]
            number += 1
            for _ in range(chance.choice([1, 1, 2])):
                for place in places:
                    (place.project / "edited").write_text(str(number))
                edit(chance, places)
                think(agent, chance.choice([FINISHED, FINISHED, STARTED, "rerun: "]))
            if chance.random() < 0.4:
                edit(chance, places)
            direct = sh(twin.project, script, check=False)
            assert agent.shell(script) == (direct.returncode, direct.stdout.decode()), f"round {number}"
            for place in places:
                place.log(f"after {number}")
            assert tree(ours.project) == tree(twin.project), f"round {number}"
        outcomes, log = agent.outcomes(), agent.client.stderr
    print({outcome: outcomes.count(outcome) for outcome in set(outcomes)})
    print(*(line for line in log.splitlines() if "sandbox" in line), sep="\n")
    assert outcomes.count("hit") >= MIN_HITS
    state = "git log --all --format=%H; git ls-files --stage; git stash list"
    assert sh(ours.project, state).stdout == sh(twin.project, state).stdout
