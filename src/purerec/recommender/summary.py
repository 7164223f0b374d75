"""A model in a few lines of text."""

from collections.abc import Iterator

from purerec.recommender.fitted import FittedModel
from purerec.recommender.placements import PLACEMENTS


def describe_model(model: FittedModel) -> str:
    home, *others = placements = [kind(model) for kind in PLACEMENTS.values()]
    lines = [
        f"Model of {len(model.users):,} users and {len(model.catalogue.items):,} items",
        f"  objective: {model.objective}",
        f"  response:  {home.meaning}",
        f"  repeats:   {'allowed' if model.repeats else 'excluded'}",
        f"  influence: {model.influence:g}, as {model.influence_in(home.name).reason}",
        *_lift_lines(model),
        f"  placements: {', '.join(one.name for one in placements if not one.unsupported)}",
    ]
    for one in others:
        if one.unsupported:
            lines.append(f"    {one.name}: unavailable, because {one.unsupported}")
        else:
            lines.append(f"    {one.name}: {one.meaning} (influence {model.influence_in(one.name).value:g})")
    return "\n".join(lines)


def _lift_lines(model: FittedModel) -> Iterator[str]:
    for name, lift in model.lift.items():
        verdict, *means = lift.summary()
        yield f"  lift:      {'' if name == 'home' else f'in {name}, '}{verdict}"
        yield from (f"    {line}" for line in means)
    for problem in model.log_problems:
        yield f"  {'slate log:' if model.lift else 'lift:      not measured, as'} {problem}"
    if not model.lift and not model.log_problems:
        yield "  lift:      not measured. To measure it, serve with --arms recommended, and fit again with --log"
