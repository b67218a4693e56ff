"""Feed counterexamples back into the network until its regions are proved."""

from collections import Counter
from time import monotonic

import numpy as np
import torch

from rllib_ntk.core.projection import SOFT_TOLERANCE, project
from rllib_ntk.core.rows import Rows
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.learning.first_fit import MAX_SATURATED_SHARE, saturated_share
from rllib_ntk.learning.teacher import Memory, Teacher, logit, point_rows
from rllib_ntk.policy.policy import Policy
from rllib_ntk.runs.claims import EQUAL_WITHIN, Claim
from rllib_ntk.runs.prover import Prover
from rllib_ntk.runs.verify import Result, conclude, work

FIRST_BOXES = 4000  # per region, before its weakest states are taught; doubled whenever that is too few
HOPELESS_BOXES, HOPELESS_SHARE = 50_000, 0.01  # so little proved after so many: a proof is out of reach
MAX_LESSONS = 30  # a region that keeps breaking after this many is given up
SOFT_ROUNDS = 10
MIN_MARGIN = 0.3  # in log-odds: a network that sits on its bound cannot be proved
MEMORY_ROWS = 200  # of the rules' states, so that repair does not undo their teaching
SATURATION_GROWTH = 0.25
LAST_LOOK_SECONDS = 2.0  # for the verdicts, when the time for repair is spent


def repair(policy: Policy, settings: Settings, memory: Memory, rng: np.random.Generator) -> list[Result]:
    """Change `policy` as little as it takes, and return `verify`'s results for its regions.

    A region that cannot be taught without breaking a point or saturating the policy is given up, and the
    repair starts again from the original weights without it. The clock decides only when to stop.
    """
    deadline, original = monotonic() + settings.repair_seconds, policy.weights()
    regions = [
        Claim(policy, index) for index, condition in enumerate(policy.problem.conditions) if condition.box
    ]
    claims, started = regions.copy(), {}
    while claims and monotonic() < deadline:
        attempt = _Attempt(claims, settings, memory, rng)
        if (culprit := attempt.run(deadline)) is None:
            started = {prover.claim: prover for prover in attempt.provers}
            break
        policy.load_weights(original)
        claims.remove(culprit)
    provers = [started.get(claim) or Prover(claim, rng) for claim in regions]
    deadline = max(deadline, monotonic() + LAST_LOOK_SECONDS)
    work(provers, deadline, HOPELESS_BOXES)
    return [conclude(prover, deadline) for prover in provers]


def _is_hopeful(prover: Prover) -> bool:
    return prover.can_advance and (prover.boxes < HOPELESS_BOXES or prover.share_proved >= HOPELESS_SHARE)


class _Attempt:
    """One try at proving a set of regions together."""

    def __init__(
        self, claims: list[Claim], settings: Settings, memory: Memory, rng: np.random.Generator
    ) -> None:
        self.claims, self.policy, self.rng = claims, claims[0].policy, rng
        self.margin, self.lessons = max(settings.margin, MIN_MARGIN), Counter[Claim]()
        self.rows = [point_rows(self.policy), self._rule_rows(memory, settings.margin)]
        self.most_saturated = max(MAX_SATURATED_SHARE, self._saturated() + SATURATION_GROWTH)
        self.provers = [Prover(claim, rng) for claim in claims]

    def run(self, deadline: float) -> Claim | None:
        """Returns the region to give up, if there is one. Otherwise the points hold and the policy is sound."""
        boxes = FIRST_BOXES
        while True:
            if not any(prover.verdict == "violated" for prover in self.provers):
                work(list(filter(_is_hopeful, self.provers)), deadline, boxes)
                boxes *= 2 if any(p.verdict == "unknown" and p.boxes >= boxes for p in self.provers) else 1
            unproved = [p for p in self.provers if p.verdict == "violated" or _is_hopeful(p)]
            if not unproved or monotonic() >= deadline:
                return None
            weak = [p for p in unproved if len(p.weak) and p.weak_room[0] < self._wanted_room(p.claim)]
            if weak and not self._teach(weak):
                # Of the regions that kept needing lessons the last one goes, as it would in a conflict.
                most = max(self.lessons.values())
                return [claim for claim in self.claims if 2 * self.lessons[claim] >= most][-1]

    def _wanted_room(self, claim: Claim) -> float:
        """With less room than this, an undecided region is quicker to teach than to prove."""
        return 0.0 if claim.condition.equal else self.margin - 2 * SOFT_TOLERANCE

    def _teach(self, provers: list[Prover]) -> bool:
        self.lessons.update(prover.claim for prover in provers)
        self.rows += [self._rows(prover.claim, prover.weak) for prover in provers]
        network, cell_logits = self.policy.network.mlp, self.policy.head.cell_logits
        if (
            max(self.lessons.values()) > MAX_LESSONS
            or not project(network, cell_logits, Rows.join(self.rows), soft_rounds=SOFT_ROUNDS).converged
            or not all(weight.isfinite().all() for weight in network.parameters())
            or self._saturated() > self.most_saturated
        ):
            return False
        self.provers = [Prover(claim, self.rng) for claim in self.claims]
        return True

    def _rows(self, claim: Claim, states: np.ndarray) -> Rows:
        inputs, parts = self.policy.network.encoder(torch.tensor(states)), []
        no = torch.zeros(len(states), dtype=torch.bool)
        for cells, bound in claim.sides:
            aim = np.array(bound)
            target = logit(aim + EQUAL_WITHIN) if claim.condition.equal else logit(aim) + self.margin
            targets = torch.full(no.shape, float(target), dtype=torch.float64)
            parts.append(Rows(inputs, torch.tensor(cells).expand(len(no), -1), targets, no, no))
        return Rows.join(parts)

    def _rule_rows(self, memory: Memory, margin: float) -> Rows:
        """The rules' weakest states, asked only to get no worse."""
        rules = np.array([not condition.box for condition in self.policy.problem.conditions])
        rows = Teacher(self.policy, margin).worst(memory.states, memory.kept & rules, MEMORY_ROWS)[0]
        now = rows.score(self.policy.network.mlp, self.policy.head.cell_logits)
        target = torch.where(rows.equal, now, torch.minimum(rows.target, now))
        return Rows(rows.inputs, rows.cells, target, rows.equal, rows.hard)

    def _saturated(self) -> float:
        return saturated_share(self.policy, self.policy.scaling)
