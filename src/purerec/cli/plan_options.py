"""The options of every command that makes a plan from a saved model."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from purerec import defaults
from purerec.runtime.errors import InputError

if TYPE_CHECKING:
    from purerec.recommender import FittedModel, Model, Plan, PlanKeywords, QueryKeywords

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="The folder that `purerec fit` wrote.")]
OneUser = Annotated[str, typer.Option("--user", metavar="ID", help="The user.")]
K = Annotated[int, typer.Option("--k", help="Items in a slate.")]
RulesFile = Annotated[Path | None, typer.Option("--rules", metavar="FILE", help="Business rules, in TOML.")]
Explore = Annotated[float, typer.Option(help="The share of predicted earnings to give up for variety.")]
Influence = Annotated[
    str, typer.Option(metavar="auto|0..1", help="Use this share of the paper's own formula, not the assumed lift.")
]
Floor = Annotated[float, typer.Option(help="Every candidate's least chance of being shown.")]
Eta = Annotated[float | None, typer.Option(help="The paper's smoothing weight, in place of --explore.")]
DrawSeed = Annotated[int | None, typer.Option("--seed", help="Repeat a draw. By default a fresh seed is reported.")]
PlacementOption = Annotated[
    str,
    typer.Option(help="home (coming weeks) or, with --context, next (this visit), basket (cart) or similar."),
]
UseLift = Annotated[bool, typer.Option(help="Rank by the sales that showing adds, and not by the sales to expect.")]
Context = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Each user's visit, cart or viewed item: user and item rows, in order."),
]
History = Annotated[Path | None, typer.Option(metavar="FILE", help="Events that the fit did not see.")]
Exclude = Annotated[
    list[str] | None,
    typer.Option(metavar="ITEM|FILE", help="Keep out an item, or those that a file lists. Repeat for more."),
]
Out = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A .csv, .parquet or .jsonl file. By default a table is printed.")
]
Segment = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME|COLUMN=VALUE", help="Keep to some users: lapsed, say, or group=VIP, or 'orders>=3'."),
]
With = Annotated[str, typer.Option("--with", metavar="COLUMNS", help="Item columns to add, such as name,price.")]
Wide = Annotated[Path | None, typer.Option(metavar="FILE", help="Write one row a user here, for a mail tool.")]


@dataclass(frozen=True)
class PlanOptions:
    k: Annotated[
        int | None, typer.Option("--k", help=f"Items in a slate. By default {defaults.K}, or a block's own.")
    ] = None
    rules: RulesFile = None
    explore: Explore = defaults.EXPLORE
    influence: Influence = "auto"
    floor: Floor = 0.0
    eta: Eta = None
    placement: PlacementOption = "home"
    lift: UseLift = True

    @property
    def slots(self) -> int:
        return defaults.K if self.k is None else self.k

    def keywords(self) -> "PlanKeywords":
        influence = parse_influence(self.influence)
        return {
            "rules": self.rules,
            "explore": self.explore,
            "influence": influence,
            "floor": self.floor,
            "eta": self.eta,
            "placement": self.placement,
            "lift": self.lift,
        }

    def plan(self, model: "Model") -> "Plan":
        return model.plan(self.slots, **self.keywords())


@dataclass(frozen=True)
class QueryOptions:
    context: Context = None
    history: History = None
    exclude: Exclude = None
    log: Annotated[
        list[str] | None,
        typer.Option("--log", metavar="LOG", help="Earlier slates, or the service's folder with its sell-outs."),
    ] = None

    def keywords(self, model: "FittedModel") -> "QueryKeywords":
        from purerec.recommender import names_a_file

        excluded = [Path(text) if names_a_file(model, text) else text for text in self.exclude or ()]
        log = self.log[0] if self.log and len(self.log) == 1 else self.log or None
        return {"context": self.context, "history": self.history, "exclude": excluded or None, "log": log}


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Each field of a parameter that is a dataclass becomes an option of the command."""
    own = inspect.signature(command).parameters
    kinds: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    groups = {name: inspect.signature(kind).parameters for name, kind in kinds.items()}

    @wraps(command)
    def grouped(**options: Any) -> None:
        for name, members in groups.items():
            options[name] = kinds[name](**{member: options.pop(member) for member in members})
        command(**options)

    flat = [p for name, p in own.items() if name not in groups]
    flat += [p for members in groups.values() for p in members.values()]
    grouped.__annotations__ = {p.name: p.annotation for p in flat}
    grouped.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    return grouped


def parse_names(text: str) -> list[str]:
    return [name for name in text.split(",") if name.strip()]


def parse_conditions(texts: list[str], option: str) -> dict[str, Any]:
    """From texts such as `brand=Acme` and `price<=20`. Several values for one column are alternatives."""
    conditions: dict[str, Any] = {}
    for text in texts:
        if not (match := re.fullmatch(r"\s*(.+?)\s*([<>]?=)\s*(.+?)\s*", text)):
            raise InputError(f"{option} is {text!r}. Give COLUMN=VALUE, COLUMN>=VALUE or COLUMN<=VALUE.")
        column, sign, value = match.groups()
        if not isinstance(
            condition := conditions.setdefault(column, [] if sign == "=" else {}), list if sign == "=" else dict
        ):
            raise InputError(f"{option} gives {column} both a value and a range. Give one of them.")
        if isinstance(condition, list):
            condition.append(value)
        else:
            condition["min" if sign == ">=" else "max"] = (
                float(value) if re.fullmatch(r"-?\d+(\.\d+)?", value) else value
            )
    return conditions


def parse_segment(texts: list[str] | None) -> dict[str, Any] | None:
    """Named segments and conditions, all of which must hold."""
    from purerec.recommender import segment_named

    if not texts:
        return None
    named = {column: wanted for text in texts if "=" not in text for column, wanted in segment_named(text).items()}
    return named | parse_conditions([text for text in texts if "=" in text], "--segment")


def parse_influence(text: str) -> float | Literal["auto"]:
    try:
        return "auto" if text.lower() == "auto" else float(text)
    except ValueError:
        raise InputError(f"--influence must be auto or a number from 0 to 1, not {text!r}.") from None


def reported_seed(seed: int | None) -> int:
    from purerec.recommender import draw_seed

    if seed is None:
        seed = draw_seed()
        typer.echo(f"Drawing with --seed {seed}", err=True)
    return seed
