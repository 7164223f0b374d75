"""Comparing a new model with the one that it would replace, so that a bad export never goes live.

The limits are wide, since a sale, a new season, growth or a quiet week must pass with nobody there to allow it.
"""

from purerec.recommender.fitting.checks.catalogue import catalogue_problems, value_problems
from purerec.recommender.fitting.checks.log import log_problems
from purerec.recommender.fitting.checks.slates import slate_problems
from purerec.recommender.model import Model
from purerec.runtime.errors import InputError

__all__ = ["catalogue_problems", "check_refit"]


def check_refit(old: Model, new: Model, objective_given: bool) -> None:
    """Raise `InputError` with the causes. Odd slates are reported only where nothing in the data accounts for them."""
    in_catalogue = catalogue_problems(old.catalogue.table, new.catalogue.table)
    problems = log_problems(old, new) + (in_catalogue or value_problems(old, new, objective_given))
    if problems := problems or slate_problems(old, new):
        causes = "".join(f"\n  - {problem}" for problem in problems)
        raise InputError(
            f"The old model stays, since the new data looks wrong beside it:{causes}\n"
            "Check the export. If it is right, fit with --force, or in Python with force=True."
        )
