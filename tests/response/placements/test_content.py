import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import purerec
from purerec.response.features.text import name_terms
from purerec.response.placements.content import kind_vectors

KINDS = {"bowl": 4.0, "mug": 2.0, "apron": 9.0, "umbrella": 20.0}
DESIGNS = ["spotty", "floral", "chasing ball", "vintage cream", "union jack", "woodland", "night owl", "retro"]


def share_of_same_kind(vectors):
    """Of each item's three nearest."""
    cosines = (vectors @ vectors.T).toarray() - 2 * np.eye(vectors.shape[0])
    kind = np.arange(vectors.shape[0]) // len(DESIGNS)
    return (kind[np.argsort(-cosines, axis=1)[:, :3]] == kind[:, None]).mean()


@pytest.mark.parametrize(
    ("pattern", "priced"),
    [
        ("{design} {kind}", False),
        ("Classic {kind} with {design}", False),
        ("Classic {kind} - {design}", False),
        ("{kind} en {design}", False),
        ("Classic {kind} {design} range", True),
    ],
)
def test_names_are_alike_by_the_kind_of_thing_and_not_by_its_design(pattern, priced):
    names = pl.Series([pattern.format(kind=kind, design=design) for kind in KINDS for design in DESIGNS])
    log_price = np.log(np.repeat(list(KINDS.values()), len(DESIGNS))) if priced else np.full(len(names), np.nan)
    terms = name_terms(names)
    assert share_of_same_kind(terms.vectors) < 0.6
    assert share_of_same_kind(kind_vectors(names, terms, log_price, np.full(len(names), -1))) == 1


@pytest.mark.parametrize("case", ["similar-german-compounds", "similar-thai-names"])
def test_similar_finds_the_kind_of_thing_inside_a_word(case):
    folder = Path(__file__).parents[2] / "cases" / "exports" / case
    expected, pages = json.loads((folder / "expect.json").read_text())["expected"], pl.read_csv(folder / "pages.csv")
    model = purerec.fit(folder / "events.csv", folder / "items.csv")
    slates = model.recommend(pages["user_id"], placement="similar", context=pages, k=4, seed=1)
    page_kind, item_kind = (slates[column].str.extract(r"(k\d+)-") for column in ("user_id", "item_id"))
    assert len(slates) == expected["slots"]
    assert (page_kind == item_kind).sum() >= expected["slots_of_the_same_kind_at_least"]
