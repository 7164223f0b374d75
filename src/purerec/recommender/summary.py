"""A model in a few lines of text."""

from collections.abc import Iterator

from purerec.recommender.fitted import FittedModel
from purerec.recommender.placements import PLACEMENTS


def describe_model(model: FittedModel) -> str:
    home, *others = placements = [kind(model) for kind in PLACEMENTS.values() if not kind.is_factual]
    lines = [
        f"Model of {len(model.users):,} users and {len(model.catalogue.items):,} items",
        *([f"  sample:    {model.sample}"] if model.sample else []),
        f"  objective: {model.objective}",
        f"  response:  {home.meaning}",
        f"  repeats:   {'allowed' if model.repeats else 'excluded'}",
        *([f"  influence: {model.influence:g}, as an earlier release chose"] if model.influence else []),
        *_lift_lines(model),
        *_caution_lines(model),
        f"  placements: {', '.join(one.name for one in placements if not one.unsupported)}",
    ]
    for one in others:
        if one.unsupported:
            lines.append(f"    {one.name}: unavailable, because {one.unsupported}")
        else:
            lines.append(f"    {one.name}: {one.meaning}")
    return "\n".join(lines)


def _caution_lines(model: FittedModel) -> Iterator[str]:
    if limits := [f"{caution:.0%} in {name}" for name, caution in model.cautions.items() if caution]:
        yield f"  long shots: value counts less below this share of a user's tenth-best chance: {', '.join(limits)}"


def _lift_lines(model: FittedModel) -> Iterator[str]:
    if "home" not in model.lift:
        reason = "".join(f", as {problem}" for problem in model.log_problems[:1] if not model.lift)
        remedy = ". To measure it, serve with --arms recommended (arms in purerec.toml), and fit again with --log"
        yield f"  lift:      not measured{reason or remedy}"
        if "home" in model.lift_priors:
            yield "    plans maximise an assumed lift × value, which is larger where a user knows the item less"
    for name, lift in model.lift.items():
        verdict, *means = lift.summary(name in model.lift_priors)
        yield f"  lift:      {'' if name == 'home' else f'in {name}, '}{verdict}"
        yield from (f"    {line}" for line in means)
    yield from (f"  slate log: {problem}" for problem in model.log_problems[0 if model.lift else 1 :])
