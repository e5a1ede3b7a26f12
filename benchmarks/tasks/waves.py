"""Trials mostly sleep, so several are played side by side. No process starts while any is being timed."""

import itertools
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from benchmarks.tasks.contenders import CONTENDERS, DIRECT
from benchmarks.tasks.playing import Player

STARTING_AT_ONCE = 4
# Start-up is over when our processes together use less than this share of one core.
QUIET_SHARE = 0.15
QUIET_S = 1.0
MAX_SETTLE_S = 60


def measure(workload, repeats, scratch):
    """Yields one row for each trial and contender."""
    waiting = sorted(workload.trials(repeats), key=lambda trial: -len(trial.turns))
    played = {}
    numbers = itertools.count()
    while waiting:
        ready = [trial for trial in waiting if trial.after is None or (trial.after, DIRECT) in played]
        # Those that others wait for go first, so that no wave is left nearly empty.
        ready.sort(key=lambda trial: not any(other.after is trial for other in waiting))
        wave = ready[: workload.at_once]
        waiting = [trial for trial in waiting if trial not in wave]
        print(f"{workload.name}: {len(wave)} trials, {len(waiting)} to follow", file=sys.stderr, flush=True)
        players = {
            (trial, name): Player(trial, name, scratch / str(next(numbers)), played.get((trial.after, name)))
            for trial in wave
            for name in CONTENDERS
        }
        _play(list(players.values()))
        played |= players
        yield from (_row(player, players[trial, DIRECT]) for (trial, _), player in players.items())


def _play(players):
    def play(player, offset):
        time.sleep(offset * (player.trial.think_s + player.trial.tool_s))
        player.play()

    # Spread over one step, so that they do not all call at one instant.
    offsets = random.Random(0).sample([n / len(players) for n in range(len(players))], len(players))
    with ThreadPoolExecutor(STARTING_AT_ONCE) as few, ThreadPoolExecutor(len(players)) as many:
        try:
            list(few.map(Player.connect, players))
            _settle()
            before = _processor_s()
            started = time.monotonic()
            psutil.cpu_percent()
            list(many.map(play, players, offsets))
            ours = (_processor_s() - before) / (time.monotonic() - started) / psutil.cpu_count()
            print(f"  processors: {psutil.cpu_percent():.0f}% busy, {ours:.0%} with this", file=sys.stderr)
        finally:
            list(many.map(Player.close, players))


def _processor_s():
    seconds = time.process_time()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds += sum(child.cpu_times()[:4])
    return seconds


def _settle():
    deadline = time.monotonic() + MAX_SETTLE_S
    while time.monotonic() < deadline:
        before = _processor_s()
        time.sleep(QUIET_S)
        if _processor_s() - before < QUIET_SHARE * QUIET_S:
            return


def _row(player, direct):
    trial = player.trial
    return {
        "workload": trial.workload.name,
        "phase": trial.phase,
        "ratio": trial.ratio,
        "usual": trial.ratio == trial.workload.usual_ratio,
        "contender": player.contender,
        "calls": trial.calls,
        "seconds": player.seconds,
        "direct_s": direct.seconds,
        "wrong": sum(ours != theirs for ours, theirs in zip(player.answers, direct.answers, strict=False)),
        "extra": player.seconds and player.upstream_calls - trial.calls,
    }
