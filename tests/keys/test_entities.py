import itertools
import json

import pytest

from specproxy_canonicalizers import Canonicalizer, EntityIndex, entities

SKILLS = {"object": "database", "id": "db1", "title": [{"plain_text": "Ski"}, {"plain_text": "lls"}]}


def having_seen(*records, aliases=None):
    index = EntityIndex(aliases)
    index.observe({"content": [{"type": "text", "text": json.dumps({"results": records})}]})
    return index


def test_a_prompt_is_linked_to_the_entity_of_the_kind_that_it_names():
    index = having_seen({"object": "page", "id": "p1", "title": "Skills"}, SKILLS)
    assert [link.entity.id for link in index.mentions("Add a row to the skills database")] == ["db1", "p1"]


def test_a_misspelt_name_is_good_for_a_guess_but_not_for_a_match():
    index = having_seen(SKILLS)
    assert index.link("Skils")[0].entity.id == "db1"
    assert index.resolve("Skils") is None
    assert index.resolve("Skills") == "db1"


def test_names_with_different_numbers_are_not_linked():
    assert having_seen({"id": 1, "name": "Sprint 2023"}).link("Sprint 2024") == []


def test_only_a_declared_argument_is_matched_by_name():
    index = having_seen(SKILLS, aliases={"user": {"u7": ["ann", "Ann Lee"]}})
    keys = Canonicalizer({}, {"database": {"entity": "database"}, "owner": "entity"}, entities=index)
    assert keys.key({"database": "Skills", "owner": "Ann Lee"}) == keys.key(
        {"database": "db1", "owner": "u7"}
    )
    assert keys.key({"parent": "Skills"}) != keys.key({"parent": "db1"})
    assert keys.key({"database": "ann"}) != keys.key({"database": "u7"})


def test_a_namesake_or_an_id_spelt_like_the_name_prevents_a_match():
    assert having_seen(SKILLS, {"id": "db2", "name": "skills"}).resolve("Skills") is None
    assert having_seen(SKILLS, {"id": "Skills", "name": "Other"}).resolve("Skills") is None


def test_after_a_write_a_name_matches_only_once_it_is_seen_again():
    index = having_seen(SKILLS)
    index.doubt()
    assert index.resolve("Skills") is None
    index.observe(SKILLS)
    assert index.resolve("Skills") == "db1"


def test_a_renamed_entity_loses_its_old_name():
    index = having_seen(SKILLS, {**SKILLS, "title": "Talents"})
    assert (index.resolve("Skills"), index.resolve("Talents")) == (None, "db1")


def test_an_index_that_has_dropped_entities_matches_only_declared_aliases(monkeypatch):
    monkeypatch.setattr(entities, "MAX_ENTITIES", 1)
    index = having_seen({"id": "db0", "name": "Skills"}, SKILLS, aliases={"user": {"u7": ["ann"]}})
    assert (index.resolve("Skills"), index.resolve("ann")) == (None, "u7")


def city_keys(rules, aliases, *seen):
    keys = Canonicalizer({}, {"city": rules}, entities=having_seen(*seen, aliases={"city": aliases}))
    return lambda *cities: {keys.key({"city": city}) for city in cities}


@pytest.mark.parametrize("rules", list(itertools.permutations(["case", "whitespace", {"entity": "city"}])))
def test_an_alias_holds_beside_text_rules_in_any_order(rules):
    keys = city_keys(rules, {"New York City": ["NYC"]}, {"type": "city", "id": 7, "name": "Oslo"})
    assert len(keys("NYC", "nyc", " Nyc ", "New York City", "new  york city")) == 1
    assert len(keys("Oslo", "OSLO ", 7)) == 1
    assert len(keys("NYC", "Oslo", "York", "york")) == 3


def test_an_alias_holds_in_a_list_that_is_folded_and_sorted():
    keys = city_keys(["unordered", "case", "entity"], {"New York City": ["NYC"]})
    assert len(keys(["nyc", "Oslo"], ["oslo", "New York City"])) == 1


@pytest.mark.parametrize("rules", [["case", "entity"], ["entity", "case"]])
def test_entities_that_collide_only_once_folded_stay_apart(rules):
    keys = city_keys(rules, {"Los Angeles": ["LA"], "Louisiana": ["La"], "ab": ["one"], "AB": ["two"]})
    assert len(keys("LA", "La", "la", "Los Angeles", "Louisiana")) == 5
    assert len(keys("one", "ONE", "ab")) == len(keys("two", "AB")) == 1
    assert len(keys("one", "two")) == 2


def test_a_namesake_that_a_result_shows_later_ends_a_folded_match():
    index = having_seen(SKILLS)
    keys = Canonicalizer({}, {"x": ["case", "entity"]}, entities=index)
    assert keys.key({"x": "skills"}) == keys.key({"x": "db1"})
    index.doubt()
    assert keys.key({"x": "skills"}) != keys.key({"x": "db1"})
    index.observe([SKILLS, {"id": "db2", "name": "SKILLS"}])
    assert len({keys.key({"x": text}) for text in ("Skills", "SKILLS", "db1", "db2")}) == 4
