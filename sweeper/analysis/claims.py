"""Verdicts on a search space's claims."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sweeper.analysis import statistics
from sweeper.analysis.results import Results
from sweeper.analysis.samples import Sample, group_by_repeats, grouped, label, text, worst_end
from sweeper.analysis.statistics import DIVERGED, UNBOUNDED, Effect, Intervals
from sweeper.contract.errors import suggest
from sweeper.store.settings import Claim, Selector, Value

MAX_TRIALS = 5000  # in one comparison, whose pairs are all held in memory
UNITS = {"times": "×", "slope": " from one value to the next"}
Group = list[Sample]


@dataclass(frozen=True)
class Verdict:
    name: str
    says: str
    case: str  # which of the claim's comparisons
    verdict: str
    effect: Effect | None = None
    unit: str = ""
    note: str = ""

    @property
    def figures(self) -> str:
        """The effect and its interval as text, such as `12 [10, 14]`."""
        if not self.effect:
            return ""
        signed = self.unit in ("shift", "slope")
        least, most, low, high = (_format_number(x, signed) for x in self.effect)
        if self.effect.least == self.effect.most:
            estimate = least
        elif math.isfinite(self.effect.least) and math.isfinite(self.effect.most):
            estimate = f"{least} to {most}"
        elif math.isfinite(self.effect.least):
            estimate = f"≥ {least}"
        elif math.isfinite(self.effect.most):
            estimate = f"≤ {most}"
        else:
            return f"no estimate [{low}, {high}]"
        return f"{estimate}{UNITS.get(self.unit, '')} [{low}, {high}]"


def judge(results: Results) -> list[Verdict]:
    """A verdict on each comparison of each of the sweep's claims."""
    verdicts = []
    for name, claim in results.sweep.report.claims.items():
        says = claim.says or _describe(claim)
        cases = list(_cases(claim, results))
        verdicts += [
            Verdict(name, says, case, *_judge_case(claim, groups, results)) for case, groups in cases
        ]
        if not cases:
            verdicts.append(
                Verdict(name, says, "", "inconclusive", note="The sweep lacks the points to compare.")
            )
    return verdicts


def _cases(claim: Claim, results: Results) -> Iterator[tuple[str, list[Group]]]:
    """Yield each comparison's label and its groups of seeds, in order. For a difference the baseline is first."""
    value = results.sweep.report.values.get(claim.of)
    reduced_axes = [value.along] if value and value.along else []
    # A baseline may lack the axes that `where` names.
    candidates = (sample for sample in results.samples if sample.matches(claim.where, lenient=True))
    baselines = group_by_repeats(candidates, reduced_axes)
    groups = [group for group in baselines if group[0].matches(claim.where)]
    always_hidden = [*reduced_axes, *_pinned_axes(claim.where)]

    def case_params(group: Group, *hidden: str) -> dict[str, Any]:
        """The group's params, less those that the claim itself fixes or compares along."""
        params = group[0].non_repeat_params
        return {axis: params[axis] for axis in params if axis not in hidden and axis not in always_hidden}

    if axis := claim.grows or claim.falls:
        on_axis = [group for group in groups if axis in group[0].params]
        for line in grouped(on_axis, lambda group: text(case_params(group, axis))):
            if all(type(group[0].params[axis]) in (int, float) for group in line):
                line.sort(key=lambda group: group[0].params[axis])
            if len(line) > 1:
                yield label(case_params(line[0], axis), results.axes), line
    elif claim.kind in ("above", "below"):
        for group in groups:
            yield label(case_params(group), results.axes), [group]
    else:
        selector = getattr(claim, claim.kind)
        baseline_selector = claim.than or claim.to or {}
        selected_axes = selector.keys() | baseline_selector.keys()
        groups = [group for group in groups if group[0].matches(selector)]
        baselines = [group for group in baselines if group[0].matches(baseline_selector)]
        for group in groups:
            ours = case_params(group, *_pinned_axes(selector))
            for baseline in baselines:
                theirs = case_params(baseline, *_pinned_axes(baseline_selector))
                shared = (ours.keys() & theirs.keys()) - selected_axes
                if baseline is group or any(ours[axis] != theirs[axis] for axis in shared):
                    continue
                case = label(ours)
                if other := label({axis: theirs[axis] for axis in theirs if axis not in shared}):
                    case += f" against {other}"
                yield case.strip(), [baseline, group]


def _pinned_axes(selector: Selector) -> list[str]:
    """The axes on which a selector allows just one value."""
    return [axis for axis, values in selector.items() if len(values) == 1]


def decide(claim: Claim, groups: Sequence[Intervals]) -> tuple[str, Effect | None]:
    """The verdict on one comparison, and its effect.

    A claim holds if its whole interval agrees with it, and fails if none of it does.
    """
    effect = statistics.shift(groups) if len(groups) > 1 else statistics.level(groups[0])
    if effect is None or max(map(len, groups)) == 1:  # one seed's trend says nothing of another's
        return "inconclusive", None
    low, high = effect.low, effect.high
    margin = math.log(claim.times) if claim.times else claim.by or 0
    if claim.within:
        holds = -claim.within < low and high < claim.within
        fails = low >= claim.within or high <= -claim.within
    elif claim.kind in ("grows", "higher", "above"):
        threshold = margin if claim.above is None else claim.above
        holds = low > threshold
        fails = high <= threshold
    else:
        threshold = -margin if claim.below is None else claim.below
        holds = high < threshold
        fails = low >= threshold
    if claim.times:
        effect = Effect(*map(math.exp, effect))
    if holds:
        return "holds", effect
    if fails:
        return "fails", effect
    return "inconclusive", effect


def _judge_case(
    claim: Claim, groups: Sequence[Group], results: Results
) -> tuple[str, Effect | None, str, str]:
    """Judge one comparison. It returns the verdict, the effect, the effect's unit and a note."""
    if reason := _why_undecidable(claim, groups, results.sweep.report.values):
        return "inconclusive", None, "", reason
    worst = claim.worst or worst_end(claim.of, results.sweep.report.values)
    verdict, effect = decide(claim, [_intervals(group, claim, worst) for group in groups])
    if effect is None:
        needed = {1: 5, 2: 3}.get(len(groups), 2)
        note = f"Too few seeds: {min(map(len, groups))}, and this needs {needed}."
        if "seed" in results.sweep.over:
            note += f" Run it again with --set 'seed={{range: {needed}}}'."
        return verdict, None, "", note
    notes = _caveats(groups, claim.of)
    if verdict == "inconclusive":
        notes.insert(0, "The interval allows both.")
    return verdict, effect, _unit(claim, len(groups)), " ".join(notes)


def _unit(claim: Claim, group_count: int) -> str:
    """What kind of number a comparison's effect is."""
    if claim.times:
        return "times"
    if group_count == 1:
        return "level"
    return "shift" if group_count == 2 else "slope"


def _why_undecidable(claim: Claim, groups: Sequence[Group], values: Mapping[str, Value]) -> str | None:
    """A sentence on why these groups can't be compared. None if they can."""
    samples = [sample for group in groups for sample in group]
    unfinished = Counter(s.outcome.status for s in samples if not s.outcome.ended)
    if unfinished:
        counts = ", ".join(f"{number} {status}" for status, number in unfinished.items())
        return f"Not every trial has ended: {counts}."
    for sample in samples:
        if sample.doubts:
            return sample.doubts[0]
    if len({sample.outcome.spec.id for sample in samples}) < len(samples):
        return "Some of the points compared are the same trial."
    if len(samples) > MAX_TRIALS:
        return f"A comparison may have {MAX_TRIALS:,} trials."
    for sample in samples:
        if not sample.outcome.measured:
            continue
        measure = sample.measure(claim.of)
        if measure is None and claim.of in values:
            reason = "its curves lack the metric or the step"
            if values[claim.of].difference:
                reason = f"its second term is censored, or {reason}"
            return f"{sample.outcome.spec.id} has no {claim.of}: {reason}."
        if measure is None:
            advice = suggest(claim.of, [*sample.outcome.metrics, *sample.values])
            return f"{sample.outcome.spec.id} has no {claim.of}. {advice}"
        if claim.times and measure.value < 0:
            return "A factor can't compare negative values."
    return None


def _intervals(group: Group, claim: Claim, worst: str | None) -> Intervals:
    """The bounds on each seed's value, as logarithms if the claim is about a factor."""
    diverged = {"high": (DIVERGED, math.inf), "low": (-math.inf, -DIVERGED), None: (-math.inf, math.inf)}
    rows = []
    for sample in group:
        measure = sample.measure(claim.of) if sample.outcome.measured else sample.values.get(claim.of)
        if measure is None or math.isnan(measure.value):
            rows.append(diverged[worst])
            continue
        least, most = measure.least, measure.value
        if claim.times:
            least, most = _log(least), _log(most)
        rows.append((least, UNBOUNDED if measure.censored else most))
    return np.array(rows)


def _log(x: float) -> float:
    return math.log(x) if x > 0 else -math.inf


def _caveats(groups: Sequence[Group], name: str) -> list[str]:
    """Sentences that count the trials that are censored, diverged, stopped early or not a number."""
    samples = [sample for group in groups for sample in group]
    maybe_measures = (sample.measure(name) for sample in samples if sample.outcome.measured)
    measures = [measure for measure in maybe_measures if measure]
    counts = {
        "censored": sum(measure.censored for measure in measures),
        "diverged": sum(sample.outcome.status == "diverged" for sample in samples),
        "stopped early": sum(sample.outcome.status == "stopped" for sample in samples),
        "not a number": sum(math.isnan(measure.value) for measure in measures),
    }
    return [f"{number} of {len(samples)} {what}." for what, number in counts.items() if number]


def _describe(claim: Claim) -> str:
    """A claim in words, for one that has no `says`."""

    def points(selector: dict[str, list[Any]] | None) -> str:
        return label(
            {axis: values[0] if len(values) == 1 else values for axis, values in (selector or {}).items()}
        )

    subject = getattr(claim, claim.kind)
    if claim.kind in ("grows", "falls"):
        return f"{claim.of} {claim.kind} along {subject}"
    if claim.kind in ("above", "below"):
        return f"{claim.of} is {claim.kind} {subject:g}"
    if claim.within:
        return f"{claim.of} at {points(subject)} is within {claim.within:g} of that at {points(claim.to)}"
    margin = ""
    if claim.times:
        margin = f"over {claim.times:g} times "
    elif claim.by:
        margin = f"over {claim.by:g} "
    return f"{claim.of} is {margin}{claim.kind} at {points(subject)} than at {points(claim.than)}"


def _format_number(x: float, signed: bool) -> str:
    sign = "+" if signed and x else ""
    return (f"{x:{sign}.0f}" if 100 <= abs(x) < 1e7 else f"{x:{sign}.3g}").replace("inf", "∞")
