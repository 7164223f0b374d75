"""`purerec policy`."""

from purerec.cli.plan_options import (
    Eta,
    Exclude,
    Explore,
    Floor,
    History,
    Influence,
    K,
    ModelPath,
    OneUser,
    Out,
    RulesFile,
    parse_influence,
)
from purerec.cli.tables import write_or_print


def policy(
    model: ModelPath,
    user: OneUser,
    out: Out = None,
    k: K = 10,
    history: History = None,
    exclude: Exclude = None,
    rules: RulesFile = None,
    explore: Explore = 0.02,
    influence: Influence = "auto",
    floor: Floor = 0.0,
    eta: Eta = None,
) -> None:
    """List one user's candidates, each with its probability and utility."""
    from purerec.recommender import load

    plan = load(model).plan(k, rules, explore, parse_influence(influence), floor, eta)
    write_or_print([plan.policy(user, history=history, exclude=exclude)], out)
