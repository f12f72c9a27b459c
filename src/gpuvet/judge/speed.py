"""Figures against what was expected, and the likely cause of one that falls short."""

import statistics
from collections.abc import Iterable
from typing import NamedTuple

from gpuvet.model.finding import Finding, Verdict
from gpuvet.model.gpu import Throttle
from gpuvet.model.result import Conditions, DeviceResult, Measurement
from gpuvet.model.units import format_bytes, format_number

FAILING_SHARE = 0.7  # of the low end of a range that is no guess
LEAST_MEMORY_PERCENT = 95
_UNSTEADY_PERCENT = 15
# Sound cards of one model differ by 5% or more, and their slots and hosts by much more.
_OTHER_CARD_SHARE, _OTHER_LINK_SHARE = 0.88, 0.75

COOLING = "Check the fans, the airflow and the heat sink."
POWER_SUPPLY = "Check the power supply and the card's power cables."
RESEAT = "Reseat the card, or move it to a full-width slot."
ASK_ADMINISTRATOR = "If that is not intended, ask the administrator to restore it."


class Standard(NamedTuple):
    """The speed that a figure is held against."""

    value: float
    watts: float | None = None  # the power limit that gave it, if not the card's default
    guess: bool = False


def judge_figure(device: DeviceResult, figure: Measurement) -> Finding:
    if figure.name == "memory.tested":
        return _coverage(device, figure)
    summary, expected = f"{format_number(figure.value)} {figure.unit}", figure.expected
    if expected:
        summary += f", expected {format_number(expected.low)} to {format_number(expected.high)}"
        summary += " (a guess)" if expected.guess else ""
    else:
        summary += ", verified; there is no expected range"
    summary += ", while contended" if figure.contended else ""
    if (figure.spread_percent or 0) > _UNSTEADY_PERCENT:
        summary += f"; unsteady, with a spread of {figure.spread_percent:.0f}%"
    if not expected or figure.value >= expected.low:
        return Finding(test=figure.name, verdict=Verdict.PASS, summary=summary)
    return too_slow(device, figure, summary, Standard(expected.low, guess=expected.guess))


def least_share(figure: Measurement) -> float:
    """What a sound card reaches of the same figure on other cards of its model."""
    return _OTHER_LINK_SHARE if figure.name.startswith("link.") else _OTHER_CARD_SHARE


def too_slow(device: DeviceResult, figure: Measurement, summary: str, usual: Standard) -> Finding:
    """Only a large shortfall that no setting, slot or neighbour explains is a failure."""
    is_far_below = figure.value < FAILING_SHARE * usual.value and not usual.guess
    excuse = _excuse(device, figure, usual)
    cause, advice = excuse or _fault(device, figure)
    verdict = Verdict.FAIL if is_far_below and not excuse else Verdict.WARN
    return Finding(test=figure.name, verdict=verdict, summary=summary, cause=cause, advice=advice)


def lowered_power_limit(
    device: DeviceResult, usual_watts: float | None = None
) -> tuple[float, float] | None:
    """The enforced limit and the usual or default one, in watts, if the first is lower."""
    gpu = device.gpu
    if gpu and gpu.power_limit_watts and (usual := usual_watts or gpu.default_power_limit_watts):
        return (gpu.power_limit_watts, usual) if gpu.power_limit_watts < 0.99 * usual else None
    return None


def median_power_limit(devices: Iterable[DeviceResult]) -> float | None:
    limits = [x.gpu.power_limit_watts for x in devices if x.gpu and x.gpu.power_limit_watts]
    return statistics.median_high(limits) if limits else None


def degraded_link(device: DeviceResult, during: Conditions) -> str | None:
    """A sentence, if the PCIe link ran under load below what card and slot support."""
    gpu, generation, width = device.gpu, during.pcie_generation, during.pcie_width
    if not (gpu and generation and width and gpu.pcie_max_generation and gpu.pcie_max_width):
        return None
    if generation >= gpu.pcie_max_generation and width >= gpu.pcie_max_width:
        return None
    return (
        f"The link ran at PCIe {generation}.0 x{width} under load, and the card supports "
        f"{gpu.pcie_max_generation}.0 x{gpu.pcie_max_width}."
    )


def _excuse(device: DeviceResult, figure: Measurement, usual: Standard) -> tuple[str, str] | None:
    during = figure.conditions or Conditions()
    if figure.contended:
        return "Another process was computing on the GPU.", "Run again when the GPU is free."
    if figure.name.startswith("link."):
        if cause := degraded_link(device, during):
            return cause, RESEAT
        return (
            "The host's memory may be busy or on another NUMA node, or a PCIe switch shared.",
            "Run again on a quiet host, with CPUs near the GPU ('gpuvet topo' lists them).",
        )
    if limits := lowered_power_limit(device, usual.watts):
        watts, usual_watts = limits
        # Speed mostly falls more slowly than power. The square leaves room for what idling takes.
        if figure.value >= FAILING_SHARE * usual.value * (watts / usual_watts) ** 2:
            cause = f"The power limit is lowered to {watts:.0f} of {usual_watts:.0f} W."
            return cause, ASK_ADMINISTRATOR
    if Throttle.APPLICATION_CLOCKS in (during.throttle_reasons or ()):
        return "The clocks are held down by a setting.", ASK_ADMINISTRATOR
    return None


def _fault(device: DeviceResult, figure: Measurement) -> tuple[str, str]:
    during, gpu = figure.conditions or Conditions(), device.gpu
    reasons = set(during.throttle_reasons or ())
    if reasons & {Throttle.SOFTWARE_THERMAL, Throttle.HARDWARE_THERMAL}:
        return "Heat slowed the GPU.", COOLING
    if reasons & {Throttle.POWER_BRAKE, Throttle.HARDWARE_SLOWDOWN}:
        return "The hardware slowed the GPU, as it does when power runs short.", POWER_SUPPLY
    for name, mhz, top in (
        ("memory", during.memory_clock_mhz, gpu and gpu.max_memory_clock_mhz),
        ("SM", during.sm_clock_mhz, gpu and gpu.max_sm_clock_mhz),
    ):
        if mhz and top and mhz < 0.7 * top:
            return (
                f"The {name} clock ran at {mhz:.0f} of {top} MHz.",
                "Look for locked clocks or a short power supply with 'nvidia-smi -q'.",
            )
    return (
        "Nothing that the driver reports explains it. The GPU may be shared out of sight.",
        "Run again. If it stays slow, save the result with -o and send it to the administrator.",
    )


def _coverage(device: DeviceResult, figure: Measurement) -> Finding:
    percent = 100 * figure.value / (figure.limit or figure.value)
    is_hosts = device.spec and not device.spec.has_host_link
    whole = "the share of the host's memory that a test takes" if is_hosts else "what was free"
    summary = f"{format_bytes(figure.value)} held every pattern ({percent:.0f}% of {whole})"
    if percent >= LEAST_MEMORY_PERCENT:
        return Finding(test=figure.name, verdict=Verdict.PASS, summary=summary)
    return Finding(
        test=figure.name,
        verdict=Verdict.UNTESTED,
        summary=f"only {summary}, expected {LEAST_MEMORY_PERCENT}% or more",
        cause="The device refused to allocate more.",
        advice="Run again when nothing else uses it.",
    )
