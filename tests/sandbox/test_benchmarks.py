"""What the benchmarks do with the folders that a sandbox leaves."""

from benchmarks.tasks.playing import copy_learned


def test_a_later_trial_gets_the_store_and_nothing_that_a_fork_links_to(tmp_path):
    state, outside, later = tmp_path / "state", tmp_path / "outside", tmp_path / "later"
    (state / "sandboxes/fork/tree").mkdir(parents=True)
    outside.mkdir()
    (outside / "file").write_text("not state")
    (state / "sandboxes/fork/tree/outside").symlink_to(outside)
    (state / "store").write_text("learned")

    copy_learned(state, later)

    assert [path.name for path in later.iterdir()] == ["store"]
    assert (later / "store").read_text() == "learned"
