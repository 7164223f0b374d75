"""From a fitted response to a model: its placements, its lift, its Gaussians and its display model."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from purerec.data.ledger import RecentOrders
from purerec.data.store import StorePosition
from purerec.policy import Display
from purerec.recommender.catalogue import Catalogue
from purerec.recommender.fitted import Objective
from purerec.recommender.fitting.caution import caution_in_context, caution_in_home
from purerec.recommender.fitting.own_model import OwnCovariances
from purerec.recommender.lift import LiftPrior, Measured
from purerec.recommender.model import Model
from purerec.recommender.pipeline import Solved
from purerec.recommender.placements import PLACEMENTS
from purerec.recommender.storage import fingerprint
from purerec.response import FittedResponse, NameTerms, Responder, Timeline
from purerec.response.placements import Placements, fit_placements
from purerec.runtime.arrays import Floats
from purerec.runtime.progress import step
from purerec.uncertainty import fit_gaussians

_DISPLAY_USERS = 500


@dataclass(frozen=True)
class Assembly:
    timeline: Timeline
    catalogue: Catalogue
    objective: Objective
    repeats: bool | None  # None leaves it to what the log shows in each placement
    cautious: bool  # whether long shots' values may count less
    cell_means: bool
    personal: bool  # whether a user's history narrows their uncertainty
    covariances: OwnCovariances | None
    seed: int
    measured: Measured
    lift_priors: dict[str, LiftPrior]
    store_positions: list[StorePosition] = field(default_factory=list)
    recent_orders: RecentOrders | None = None

    def model(self, fitted: FittedResponse, names: NameTerms) -> Model:
        placements, cautions = self._placements(fitted, names)
        with step("Estimating uncertainty"):
            draft = self._draft(fitted.responder)
            model = replace(
                draft,
                display=_fit_display(draft, self.seed),
                cautions=cautions,
                placement_models=self._with_repeats(placements),
                placement_arrays={name: kind.fit(self.timeline) for name, kind in PLACEMENTS.items()},
                lift_priors=self.lift_priors,
                lift=self.measured.lift,
                log_problems=self.measured.problems,
                store_positions=self.store_positions,
                recent_orders=self.recent_orders,
                sample=unsampled.sample if (unsampled := self.timeline.dataset.unsampled) else None,
            )
            return replace(model, fingerprint=fingerprint(model))

    def _placements(self, fitted: FittedResponse, names: NameTerms) -> tuple[Placements, dict[str, float]]:
        """Those with a context, and every placement's caution about long shots."""
        fit = partial(fit_placements, self.timeline, fitted.responder.snapshot, names, self.seed)
        if not self.cautious:
            return fit(lambda cases: None)[0], {}
        with step("Trying the slates on the latest period"):
            earlier = self._draft(fitted.validation)
            in_home = caution_in_home(earlier, fitted.validation_outcomes, self.seed)
        placements, in_contexts = fit(partial(caution_in_context, earlier))
        return placements, dict([("home", in_home), *in_contexts.items()])

    def _with_repeats(self, placements: Placements) -> Placements:
        if self.repeats is None:
            return placements
        learnt = {name: replace(one, repeats=self.repeats) for name, one in placements.learnt.items()}
        return replace(placements, learnt=learnt)

    def _draft(self, responder: Responder) -> Model:
        gaussians = replace(fit_gaussians(responder.snapshot), cell_means=self.cell_means, personal=self.personal)
        return Model(
            objective=self.objective,
            end=self.timeline.end,
            horizon=self.timeline.horizon,
            closures=self.timeline.clock.closures if self.timeline.clock else np.empty((0, 3)),
            catalogue=self.catalogue,
            responder=responder,
            gaussians=self.covariances.added_to(gaussians) if self.covariances else gaussians,
            display=Display(0, 0),
            placement_models=Placements.none("it is not fitted yet"),
        )


def _fit_display(model: Model, seed: int) -> Display:
    """The paper's rule for a and b, on sampled users' candidates under the prior policy."""
    known = np.flatnonzero(np.diff(model.snapshot.histories.offsets))
    sampled = np.sort(np.random.default_rng(seed).permutation(known)[:_DISPLAY_USERS])
    plan = model.plan(influence=0)
    query = plan.resolve(model.users["user_id"].gather(sampled))
    similarities = np.concatenate(list(plan.map_solved(_similarities, query)))
    return Display.from_similarities(similarities if len(similarities) else [0.0])


def _similarities(solved: Solved) -> Floats:
    """v·μ for each candidate."""
    means, user = solved.problems.means, solved.shortlist.lists.user
    shown = np.zeros((len(solved.batch.user_ids), means.shape[1]))
    np.add.at(shown, user, solved.solution.policy[:, None] * means)
    return np.einsum("ij,ij->i", shown[user], means)
