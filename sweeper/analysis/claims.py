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
from sweeper.analysis.statistics import DIVERGED, ENDLESS, Effect, Intervals
from sweeper.contract.errors import suggest
from sweeper.store.settings import Claim, Value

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
        """The effect, then its interval."""
        if not self.effect:
            return ""
        least, most, low, high = (
            _format_number(x, signed=self.unit in ("shift", "slope")) for x in self.effect
        )
        if self.effect.least == self.effect.most:
            estimate = least
        elif math.isfinite(self.effect.least) and math.isfinite(self.effect.most):
            estimate = f"{least} to {most}"
        else:
            bounds = ((f"≥ {least}", self.effect.least), (f"≤ {most}", self.effect.most))
            if not (estimate := next((words for words, bound in bounds if math.isfinite(bound)), "")):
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
    """Each comparison, as its groups of seeds in order: for a difference, the baseline first."""
    value = results.sweep.report.values.get(claim.of)
    reduced_axes = [value.along] if value and value.along else []
    baselines = group_by_repeats(
        (s for s in results.samples if s.matches(claim.where, lenient=True)), reduced_axes
    )
    groups = [group for group in baselines if group[0].matches(claim.where)]

    def case_params(group: Group, *hidden: str) -> dict[str, Any]:
        named = [*hidden, *reduced_axes, *(axis for axis, values in claim.where.items() if len(values) == 1)]
        return {axis: setting for axis, setting in group[0].non_repeat_params.items() if axis not in named}

    if axis := claim.grows or claim.falls:
        along = [group for group in groups if axis in group[0].params]
        for line in grouped(along, lambda group: text(case_params(group, axis))):
            if all(type(group[0].params[axis]) in (int, float) for group in line):
                line.sort(key=lambda group: group[0].params[axis])
            if len(line) > 1:
                yield label(case_params(line[0], axis), results.axes), line
    elif claim.kind in ("above", "below"):
        yield from ((label(case_params(group), results.axes), [group]) for group in groups)
    else:
        first, second = getattr(claim, claim.kind), claim.than or claim.to or {}
        baselines = [group for group in baselines if group[0].matches(second)]
        for group in (group for group in groups if group[0].matches(first)):
            ours = case_params(group, *(axis for axis in first if len(first[axis]) == 1))
            for baseline in baselines:
                theirs = case_params(baseline, *(axis for axis in second if len(second[axis]) == 1))
                shared = (ours.keys() & theirs.keys()) - first.keys() - second.keys()
                if baseline is not group and all(ours[axis] == theirs[axis] for axis in shared):
                    other = label({axis: setting for axis, setting in theirs.items() if axis not in shared})
                    yield f"{label(ours)}{other and f' against {other}'}".strip(), [baseline, group]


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
        holds, fails = low > threshold, high <= threshold
    else:
        threshold = -margin if claim.below is None else claim.below
        holds, fails = high < threshold, low >= threshold
    verdict = "holds" if holds else "fails" if fails else "inconclusive"
    return verdict, Effect(*map(math.exp, effect)) if claim.times else effect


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
        advice = f"Run it again with --set 'seed={{range: {needed}}}'." * ("seed" in results.sweep.over)
        note = f"Too few seeds: {min(map(len, groups))}, and this needs {needed}. {advice}"
        return verdict, None, "", note.strip()
    unit = (
        "times" if claim.times else "level" if len(groups) == 1 else "slope" if len(groups) > 2 else "shift"
    )
    notes = ["The interval allows both."] * (verdict == "inconclusive") + _caveats(groups, claim.of)
    return verdict, effect, unit, " ".join(notes)


def _why_undecidable(claim: Claim, groups: Sequence[Group], values: Mapping[str, Value]) -> str | None:
    """A sentence on why these groups can't be compared. None if they can."""
    samples = [sample for group in groups for sample in group]
    unfinished = Counter(s.outcome.status for s in samples if not s.outcome.ended)
    if unfinished:
        return f"Not every trial has ended: {', '.join(f'{n} {status}' for status, n in unfinished.items())}."
    if doubt := next((doubt for sample in samples for doubt in sample.doubts), None):
        return doubt
    if len({sample.outcome.spec.id for sample in samples}) < len(samples):
        return "Some of the points compared are the same trial."
    if len(samples) > MAX_TRIALS:
        return f"A comparison may have {MAX_TRIALS:,} trials."
    for sample in (sample for sample in samples if sample.outcome.measured):
        measure = sample.measure(claim.of)
        if measure is None and claim.of in values:
            why = "its second term is censored, or " * bool(values[claim.of].difference)
            return f"{sample.outcome.spec.id} has no {claim.of}: {why}its curves lack the metric or the step."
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
        ends = (measure.least, measure.value)
        least, most = ((math.log(x) if x > 0 else -math.inf) if claim.times else x for x in ends)
        rows.append((least, ENDLESS if measure.censored else most))
    return np.array(rows)


def _caveats(groups: Sequence[Group], name: str) -> list[str]:
    """Sentences that count the trials that are censored, diverged, stopped early or not a number."""
    samples = [sample for group in groups for sample in group]
    diverged = sum(sample.outcome.status == "diverged" for sample in samples)
    measures = [found for s in samples if s.outcome.measured and (found := s.measure(name))]
    counts = {"censored": sum(measure.censored for measure in measures), "diverged": diverged}
    counts["stopped early"] = sum(sample.outcome.status == "stopped" for sample in samples)
    counts["not a number"] = sum(math.isnan(measure.value) for measure in measures)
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
    margin = f"over {claim.times:g} times " if claim.times else f"over {claim.by:g} " if claim.by else ""
    return f"{claim.of} is {margin}{claim.kind} at {points(subject)} than at {points(claim.than)}"


def _format_number(x: float, signed: bool) -> str:
    sign = "+" if signed and x else ""
    return (f"{x:{sign}.0f}" if 100 <= abs(x) < 1e7 else f"{x:{sign}.3g}").replace("inf", "∞")
