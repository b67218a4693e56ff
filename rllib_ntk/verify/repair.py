"""Feed counterexamples back into the network until its regions are proved."""

from collections import Counter
from dataclasses import replace
from time import monotonic

import numpy as np
import torch

from rllib_ntk.core.projection import SOFT_TOLERANCE, project
from rllib_ntk.core.rows import Rows
from rllib_ntk.enforce.first_fit import MAX_SATURATED_SHARE, saturated_share
from rllib_ntk.enforce.teaching import Memory, Teacher, logit, point_rows
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.policy.policy import Policy
from rllib_ntk.verify.proof import Proof, conclude, work
from rllib_ntk.verify.properties import EQUAL_WITHIN, Property
from rllib_ntk.verify.prover import Prover

FIRST_BOXES = 4000  # per region, before its weakest states are taught; doubled whenever that is too few
HOPELESS_BOXES, HOPELESS_SHARE = 50_000, 0.01  # so little proved after so many: a proof is out of reach
MAX_CORRECTIONS = 30  # a region that keeps breaking after this many is given up
SOFT_ROUNDS = 10
MIN_MARGIN = 0.3  # in log-odds: a network that sits on its bound cannot be proved
MEMORY_ROWS = 200  # of the rules' states, so that repair does not undo their teaching
ANCHORS = 256  # visited states, at which repair keeps the policy as it is where it can
SATURATION_GROWTH = 0.25
LAST_LOOK_SECONDS = 2.0  # for the verdicts, when the time for repair is spent


def repair(
    policy: Policy, settings: Settings, memory: Memory, rng: np.random.Generator, twin: Policy | None = None
) -> dict[str, Proof]:
    """Change `policy` as little as it takes, and return the proof of each region, by name.

    A region that cannot be taught without breaking a point or saturating the policy is given up, and the
    repair starts again from the original weights without it. The clock decides only when to stop.
    A `twin` of the policy, on another device, computes the corrections.
    """
    deadline, original = monotonic() + settings.repair_seconds, policy.weights()
    regions = [
        Property(policy, index) for index, condition in enumerate(policy.problem.conditions) if condition.box
    ]
    properties, started = regions.copy(), {}
    while properties and monotonic() < deadline:
        attempt = _Attempt(properties, settings, memory, rng, twin or policy)
        if (culprit := attempt.run(deadline)) is None:
            started = {prover.prop: prover for prover in attempt.provers}
            break
        policy.load_weights(original)
        properties.remove(culprit)
    provers = [started.get(prop) or Prover(prop, rng) for prop in regions]
    deadline = max(deadline, monotonic() + LAST_LOOK_SECONDS)
    work(provers, deadline, HOPELESS_BOXES)
    return {prover.prop.condition.name: conclude(prover, deadline) for prover in provers}


def _is_hopeful(prover: Prover) -> bool:
    return prover.can_advance and (prover.boxes < HOPELESS_BOXES or prover.share_proved >= HOPELESS_SHARE)


class _Attempt:
    """One try at proving a set of regions together."""

    def __init__(
        self,
        properties: list[Property],
        settings: Settings,
        memory: Memory,
        rng: np.random.Generator,
        twin: Policy,
    ) -> None:
        self.properties, self.policy, self.rng, self.twin = properties, properties[0].policy, rng, twin
        self.margin, self.corrections = max(settings.margin, MIN_MARGIN), Counter[Property]()
        self.rows = [point_rows(self.policy), self._rule_rows(memory, settings.margin)]
        self.anchors = self._anchors(memory.recent)
        self.most_saturated = max(MAX_SATURATED_SHARE, self._saturated() + SATURATION_GROWTH)
        self.provers = [Prover(prop, rng) for prop in properties]

    def run(self, deadline: float) -> Property | None:
        """Returns the region to give up, if there is one. Otherwise the points hold and the policy is sound."""
        boxes = FIRST_BOXES
        while True:
            if not any(prover.verdict == "violated" for prover in self.provers):
                work(list(filter(_is_hopeful, self.provers)), deadline, boxes)
                boxes *= 2 if any(p.verdict == "unknown" and p.boxes >= boxes for p in self.provers) else 1
            unproved = [p for p in self.provers if p.verdict == "violated" or _is_hopeful(p)]
            if not unproved or monotonic() >= deadline:
                return None
            weak = [p for p in unproved if len(p.weak) and p.weak_room[0] < self._wanted_room(p.prop)]
            if weak and not self._teach(weak):
                # Of the regions that kept needing corrections the last one goes, as it would in a conflict.
                most = max(self.corrections.values())
                return [prop for prop in self.properties if 2 * self.corrections[prop] >= most][-1]

    def _wanted_room(self, prop: Property) -> float:
        """With less room than this, an undecided region is quicker to teach than to prove."""
        return 0.0 if prop.condition.equal else self.margin - 2 * SOFT_TOLERANCE

    def _teach(self, provers: list[Prover]) -> bool:
        self.corrections.update(prover.prop for prover in provers)
        self.rows += [self._rows(prover.prop, prover.weak) for prover in provers]
        if (
            max(self.corrections.values()) > MAX_CORRECTIONS
            or not self._project()
            or not all(weight.isfinite().all() for weight in self.policy.network.parameters())
            or self._saturated() > self.most_saturated
        ):
            return False
        self.provers = [Prover(prop, self.rng) for prop in self.properties]
        return True

    def _project(self) -> bool:
        twin = self.twin
        twin.load_weights(self.policy.weights())
        rows, anchors = Rows.join(self.rows).to(twin.device), self.anchors and self.anchors.to(twin.device)
        found = project(
            twin.network.mlp, twin.head.cell_logits, rows, soft_rounds=SOFT_ROUNDS, anchors=anchors
        )
        self.policy.load_weights(twin.weights())
        return found.converged

    def _rows(self, prop: Property, states: np.ndarray) -> Rows:
        inputs, parts = self.policy.network.encoder(torch.tensor(states)), []
        no = torch.zeros(len(states), dtype=torch.bool)
        for cells, bound in prop.sides:
            aim = np.array(bound)
            target = logit(aim + EQUAL_WITHIN) if prop.condition.equal else logit(aim) + self.margin
            targets = torch.full(no.shape, float(target), dtype=torch.float64)
            parts.append(Rows(inputs, torch.tensor(cells).expand(len(no), -1), targets, no, no))
        return Rows.join(parts)

    def _rule_rows(self, memory: Memory, margin: float) -> Rows:
        """The rules' weakest states, asked only to get no worse."""
        rules = np.array([not condition.box for condition in self.policy.problem.conditions])
        rows = Teacher(self.policy, margin).worst(memory.states, memory.kept & rules, MEMORY_ROWS)
        now = rows.score(self.policy.network.mlp, self.policy.head.cell_logits)
        target = torch.where(rows.equal, now, torch.minimum(rows.target, now))
        return Rows(rows.inputs, rows.cells, target, rows.equal, rows.hard)

    def _anchors(self, visited: np.ndarray) -> Rows | None:
        """The odds of one cell at each of some states outside the regions, drawn as the policy would."""
        policy, cells = self.policy, self.policy.problem.cells
        if len(visited):
            visited = visited[
                ~policy.problem.fired(visited)[:, [bool(c.box) for c in policy.problem.conditions]].any(1)
            ]
        if not len(states := self.rng.permutation(visited)[:ANCHORS]):
            return None
        scope = np.array([side.cells >= 0 for prop in self.properties for side in prop.sides])
        scope = scope[self.rng.integers(len(scope), size=len(states))]
        drawn = (
            policy.cell_probabilities(states, False) * scope / self.rng.exponential(size=scope.shape)
        ).argmax(1)
        sides = torch.tensor(np.where(scope, np.arange(cells.count) == drawn[:, None], -1), dtype=torch.int8)
        yes = torch.ones(len(states), dtype=torch.bool)
        rows = Rows(policy.network.encoder(torch.tensor(states)), sides, yes.double(), yes, ~yes)
        return replace(rows, target=rows.score(policy.network.mlp, policy.head.cell_logits))

    def _saturated(self) -> float:
        return saturated_share(self.policy, self.policy.scaling)
