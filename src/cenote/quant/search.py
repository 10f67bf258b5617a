"""From samples to a recipe, and to the layers that must stay in float."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from cenote.errors import ArgumentError
from cenote.graph import Graph, Value
from cenote.quant.blame import Cure, blame, cures
from cenote.quant.calibration import calibrate, survey
from cenote.quant.correction import capacity, correct_layers
from cenote.quant.equalisation import choose_factors, equalised, families_of
from cenote.quant.network import VIEWS, Key, Network, keys_of
from cenote.quant.placement import place
from cenote.quant.recipe import Recipe
from cenote.quant.report import LEAST_SNR, Fidelity, Metric
from cenote.quant.samples import Samples
from cenote.quant.weights import quantize_weights

# Without `max_drop`: the outputs' SNR to reach, and the share of the work that may go to float for
# it. A good result is worth a little speed, and a usable one much more.
GOALS = (27, 0.08), (22, 0.15), (LEAST_SNR, 0.3)
# An op must cause this many times more of the noise than it does of the work.
LEAST_YIELD = 3
# Of the decibels that slopes promise, about this share comes true on new inputs.
REALISED = 0.5
JUDGED_SAMPLES = 32
BLAMED_SAMPLES = 12


@dataclass(frozen=True)
class Search:
    network: Network
    samples: Samples
    method: str
    equalize: bool
    correct_bias: bool
    metric: Metric | None
    announce: Callable[[str], object]

    def recipe(self, excluded: Mapping[Key, str]) -> Recipe:
        network, placement = self.network, place(self.network.base, excluded)
        if not placement.layers:
            reasons = "; ".join(dict.fromkeys(placement.floats.values())) or "it has none"
            raise ArgumentError(
                f"quantize: no convolution or linear layer is left to quantize ({reasons}); "
                "use the float model"
            )
        families = families_of(network.base, placement) if self.equalize else []
        members = {key for family in families for key in family.members}
        averaged, others = self.samples.partition(capacity(network.base))
        self.announce("measuring ranges")
        found = survey(network, placement, members, averaged, others)
        factors = choose_factors(families, found)
        self.announce("choosing scales")
        grids = calibrate(network, placement, found, factors, self.samples, self.method)
        keys = keys_of(equalised(network.base, placement, factors))
        layers = {
            key: y.node
            for y, key in keys.items()
            if key in placement.layers and y.node and not isinstance(y.node.op, VIEWS)
        }
        weights = {
            key: quantize_weights(layer, grids[keys[layer.inputs[0]]].scale)
            for key, layer in layers.items()
        }
        recipe = Recipe(placement, factors, grids, weights)
        if not self.correct_bias:
            return recipe
        self.announce("correcting each layer")
        return replace(
            recipe, weights=correct_layers(network, recipe, layers, found.moments, averaged)
        )

    def fidelity(self, recipe: Recipe, samples: Samples) -> Fidelity:
        def both(graph: Graph) -> list[Value]:
            return [*graph.outputs, *recipe.graph(graph).outputs]

        count = len(self.network.base.outputs)
        pairs = ((ys[:count], ys[count:]) for ys in self.network.run(samples, both))
        return Fidelity.of(pairs, self.metric)

    def _cures(self, recipe: Recipe, excluded: Mapping[Key, str]) -> Iterator[Cure]:
        self.announce("finding the noisiest layers")
        few, _ = self.samples.partition(BLAMED_SAMPLES)
        return cures(self.network, blame(self.network, recipe, few), excluded)

    def sound(self, excluded: Mapping[Key, str]) -> Recipe:
        """Leave in float the few ops that cause far more of the noise than they do of the work."""
        judges, _ = self.samples.partition(JUDGED_SAMPLES)
        recipe = self.recipe(excluded)
        snr = self.fidelity(recipe, judges).snr
        for goal, budget in GOALS:
            if not snr < goal:
                break
            reasons = dict(excluded)
            for cure in _worthwhile(self._cures(recipe, excluded), goal - snr, budget):
                reasons |= dict.fromkeys(cure.keys, "it is too noisy")
            if reasons != excluded:
                # Kept even if its SNR is no higher: a few near ties in a softmax move that by
                # several decibels either way, while the slopes foretell new inputs.
                recipe, excluded = self.recipe(reasons), reasons
                snr = self.fidelity(recipe, judges).snr
        return recipe

    def within(
        self, max_drop: float, excluded: Mapping[Key, str], judges: Samples
    ) -> tuple[Recipe, float]:
        """Leave ever more of the noisiest ops in float, until the drop is small enough.

        Gives that percentage too.
        """
        goal = 1.0
        while (drop := self._drop(recipe := self.recipe(excluded), judges)) > max_drop:
            self.announce(f"the drop is {drop:.1f}%")
            reasons, noise, goal = dict(excluded), 1.0, min(goal**1.5, 0.5)
            for cure in self._cures(recipe, excluded):
                reasons |= dict.fromkeys(cure.keys, f"it is too noisy for max_drop={max_drop:g}")
                if (noise := noise * cure.noise) <= goal:
                    break
            if reasons == excluded:
                raise ArgumentError(
                    f"quantize: max_drop={max_drop} cannot be met: with one layer in int8, "
                    f"the drop is still {drop:.1f}%; allow more, or use the float model"
                )
            excluded = reasons
        return recipe, drop

    def _drop(self, recipe: Recipe, judges: Samples) -> float:
        found = self.fidelity(recipe, judges)
        if (kept := found.agreement if found.metric is None else found.metric) is None:
            raise ArgumentError(
                "quantize: max_drop counts changed top classes, but the model's first output is "
                "no row of scores; pass `metric`, or choose layers for `exclude` from the report"
            )
        return round(100 * (1 - kept), 9)


def _worthwhile(offers: Iterable[Cure], decibels: float, budget: float) -> Iterator[Cure]:
    """Until they should have gained so many decibels, or used up the budget, or no longer pay."""
    noise = 1.0
    for cure in offers:
        noise, budget = noise * cure.noise, budget - cure.cost
        if budget < 0 or 1 - cure.noise < LEAST_YIELD * cure.cost:
            return
        yield cure
        if noise <= 10 ** (-decibels / REALISED / 10):
            return
