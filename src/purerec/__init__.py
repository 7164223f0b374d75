"""purerec decides what a platform shows: from a shop's log to slates with exact probabilities."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from purerec.data import read_dataset as read_dataset
    from purerec.evaluation import Evaluation as Evaluation
    from purerec.evaluation import Simulator as Simulator
    from purerec.evaluation import compare as compare
    from purerec.evaluation import estimate as estimate
    from purerec.evaluation import evaluate as evaluate
    from purerec.evaluation import power as power
    from purerec.policy import Display as Display
    from purerec.policy import Funnel as Funnel
    from purerec.policy import Linear as Linear
    from purerec.policy import Problem as Problem
    from purerec.policy import Sampled as Sampled
    from purerec.policy import Sigmoid as Sigmoid
    from purerec.policy import Solution as Solution
    from purerec.policy import solve as solve
    from purerec.recommender import Arm as Arm
    from purerec.recommender import Arms as Arms
    from purerec.recommender import Boost as Boost
    from purerec.recommender import Experiment as Experiment
    from purerec.recommender import Exposure as Exposure
    from purerec.recommender import Model as Model
    from purerec.recommender import Page as Page
    from purerec.recommender import Pin as Pin
    from purerec.recommender import Plan as Plan
    from purerec.recommender import Query as Query
    from purerec.recommender import Rules as Rules
    from purerec.recommender import fit as fit
    from purerec.recommender import load as load
    from purerec.report import write_report as write_report
    from purerec.runtime.errors import InputError as InputError
    from purerec.runtime.errors import ModelError as ModelError
    from purerec.runtime.errors import PurerecError as PurerecError
    from purerec.runtime.progress import show_progress as show_progress

__version__ = "0.3.0.dev0"

# On busy cores, spinning threads make a fit many times slower. Each library's OpenMP reads this when it is loaded.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# Each name is imported on first use, so that the command line starts at once.
_EXPORTS = {
    "data": ("read_dataset",),
    "evaluation": ("Evaluation", "Simulator", "compare", "estimate", "evaluate", "power"),
    "policy": ("Display", "Funnel", "Linear", "Problem", "Sampled", "Sigmoid", "Solution", "solve"),
    "recommender": (
        "Arm",
        "Arms",
        "Boost",
        "Experiment",
        "Exposure",
        "Model",
        "Page",
        "Pin",
        "Plan",
        "Query",
        "Rules",
        "fit",
        "load",
    ),
    "report": ("write_report",),
    "runtime.errors": ("InputError", "ModelError", "PurerecError"),
    "runtime.progress": ("show_progress",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'purerec' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"purerec.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
