"""Whether a figure has moved by more than its noise."""

import math

from gpuvet.model.comparison import Change, Outcome
from gpuvet.model.result import DeviceResult, Measurement

# Runs differ by more than one run's samples show: heat, clocks and memory placement all drift.
_LEAST_NOISE_PERCENT = {"matmul": 5.0, "memory": 3.0}
_OTHER_NOISE_PERCENT, _CPU_NOISE_PERCENT, _TIME_NOISE_PERCENT = 10.0, 15.0, 25.0
_ENQUEUE_NOISE_PERCENT = 100.0  # a few microseconds of Python, in threads that compete
_TIMES = ("ns", "µs", "ms", "s")


def is_speed(figure: Measurement) -> bool:
    return figure.unit.endswith("/s")


def is_on_cpu(device: DeviceResult) -> bool:
    return device.id.startswith("cpu") or bool(device.spec and device.spec.is_cpu)


def make_up(device: DeviceResult) -> tuple[int | None, int | None] | None:
    """What tells the products of one name apart: an RTX 3060 has a bus of 128 or 192 bits."""
    spec = device.spec
    return (spec.processors, spec.memory_bus_bits) if spec and not spec.is_cpu else None


def change(
    subject: str, before: Measurement | None, after: Measurement | None, *, on_cpu: bool = False
) -> Change:
    figure = after or before
    assert figure, "a change needs a figure on one side"
    percent = noise = None
    outcome: Outcome = "not_comparable"
    reason = _obstacle(before, after)
    if before and after and not reason:
        percent = 100 * (after.value / before.value - 1)
        spread = math.hypot(before.spread_percent or 0, after.spread_percent or 0)
        noise = max(_least_noise(figure, on_cpu), spread)
        if abs(percent) <= noise:
            outcome = "same"
        elif is_speed(figure) or figure.unit in _TIMES:
            outcome = "better" if (percent > 0) == is_speed(figure) else "worse"
        else:
            outcome = "changed"
    return Change(
        subject=subject,
        name=figure.name,
        unit=figure.unit,
        before=before.value if before else None,
        after=after.value if after else None,
        outcome=outcome,
        change_percent=percent,
        noise_percent=noise,
        reason=reason,
    )


def _least_noise(figure: Measurement, on_cpu: bool) -> float:
    if figure.name.endswith(".enqueue"):
        return _ENQUEUE_NOISE_PERCENT
    if figure.unit in _TIMES:
        return _TIME_NOISE_PERCENT
    kind = figure.name.partition(".")[0]
    return _CPU_NOISE_PERCENT if on_cpu else _LEAST_NOISE_PERCENT.get(kind, _OTHER_NOISE_PERCENT)


def _obstacle(before: Measurement | None, after: Measurement | None) -> str | None:
    if not (before and after):
        return f"only in {'A' if before else 'B'}"
    if before.unit != after.unit:
        return "in other units"
    if before.value <= 0 or after.value <= 0:
        return "not above zero"
    if before.contended or after.contended:
        return "the GPU was shared"
    if not (before.tuned and after.tuned) and _shape(before) != _shape(after):
        return "of other shapes"
    return None


def _shape(figure: Measurement) -> str:
    return figure.method.partition(",")[0]
