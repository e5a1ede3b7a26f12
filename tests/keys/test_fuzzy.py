import pytest

from specproxy_canonicalizers import Canonicalizer
from specproxy_canonicalizers.fuzzy.meaning import DEFAULT_MODEL, Meaning, meaning_of
from tests.support.programs import missing


def similarity(options, one, other, **rest):
    keys = Canonicalizer({}, {"q": {"fuzzy": options}})
    return keys.similarity(keys.key({"q": one}), keys.key({"q": other, **rest}))


def test_a_typo_matches_by_spelling_though_the_keys_differ():
    keys = Canonicalizer({}, {"q": "fuzzy"})
    one, other = (
        keys.key({"q": "kubernetes ingress timeout"}),
        keys.key({"q": "the kuberentes timeout ingress"}),
    )
    assert one != other
    assert 0.9 <= keys.similarity(one, other) < 1


def test_every_other_argument_must_be_equal():
    assert similarity("spelling", "rust traits", "Rust traits") == 1
    assert similarity("spelling", "rust traits", "Rust traits", page=2) is None


def test_nothing_is_similar_without_a_declaration():
    keys = Canonicalizer({})
    assert keys.similarity(keys.key({"q": "rust"}), keys.key({"q": "Rust"})) is None


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("python 3.11 release notes", "python 3.12 release notes"),
        ("top five hiking trails", "top nine hiking trails"),
        ("convert 5 to 10", "convert 10 to 5"),
        ("where is get_user defined", "where is get_users defined"),
        ("where is getUser defined", "where is getUsers defined"),
        ("where is getUser defined", "where is getuser defined"),
        ("C++ sorting", "C# sorting"),
        ("flights to Austria", "flights to Australia"),
        ("vitamin c dose", "vitamin d dose"),
        ("bread with yeast", "bread without yeast"),
        ("tests that pass", "tests that don’t pass"),
        ("not open but merged", "open but not merged"),
        ("safe rust patterns", "unsafe rust patterns"),
        ("enable swap", "disable swap"),
        ("jaguar speed -car", "jaguar speed car"),
        ("cats AND dogs", "cats OR dogs"),
        ("cats and dogs", "cats or dogs"),
        ("price > cost", "price >= cost"),
        ("is:open bug", "is:closed bug"),
        ('"red panda" diet', "red panda diet"),
        ("convert json to yaml", "convert yaml to json"),
    ],
)
def test_no_threshold_equates_a_different_number_identifier_negation_or_operator(one, other, monkeypatch):
    monkeypatch.setattr("specproxy_canonicalizers.rules.fuzzy.by_spelling", lambda *texts: 1.0)
    assert similarity("spelling", "anything", "something else") == 1
    assert similarity("spelling", one, other) is None
    assert similarity("spelling", other, one) is None


@pytest.mark.integration
def test_a_rewording_matches_by_meaning():
    try:
        meaning_of(DEFAULT_MODEL).load().result()
    except (ValueError, OSError):
        missing("the embedding model")
    reworded = ("how to undo a git commit", "undoing a commit in git")
    assert similarity("meaning", *reworded) >= 0.95
    assert similarity("spelling", *reworded) is None
    assert similarity("meaning", "how to undo a git commit", "how to sign a git commit") is None


def test_a_model_that_cannot_load_matches_nothing(tmp_path, caplog):
    meaning = Meaning(str(tmp_path))
    assert meaning.load().exception()
    assert meaning.similarity("a", "a") == 0
    assert "cannot load the model" in caplog.text
