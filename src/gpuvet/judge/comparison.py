"""Two results of one machine each: which devices correspond, and what differs."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from gpuvet.judge.changes import change, is_on_cpu
from gpuvet.model.comparison import Change, Fact
from gpuvet.model.gpu import Throttle
from gpuvet.model.nodes import NodesResult
from gpuvet.model.pairs import pair_label
from gpuvet.model.result import DeviceResult, Measurement, PairResult, Result
from gpuvet.model.topology import Topology

Key = TypeVar("Key")
T = TypeVar("T")
Match = tuple[DeviceResult | None, DeviceResult | None]

_ROUTINE_REASONS = (Throttle.IDLE, Throttle.POWER_CAP)


def differences(before: Result, after: Result, node: str = "") -> Iterator[Change | Fact]:
    """Every figure, and each fact that differs. Subjects begin with `node`."""
    yield from _facts(node, _about_machine(before), _about_machine(after))
    matches = match_devices(before.devices, after.devices)
    for old, new in matches:
        labels = dict.fromkeys(device.label for device in (old, new) if device)
        subject = f"{node} {', then '.join(labels)}".strip()
        if old and new:
            about = _about_device(old, before.topology), _about_device(new, after.topology)
            yield from _facts(subject, *about)
        else:
            names = (device.name if device else "absent" for device in (old, new))
            yield from _facts(subject, *({"device": name} for name in names))
        on_cpu = any(is_on_cpu(device) for device in (old, new) if device)
        yield from _figures(subject, old, new, on_cpu=on_cpu)

    new_ids = {old.id: new.id for old, new in matches if old and new}
    # A pair with an end that has no counterpart is covered by that end's own fact.
    earlier = {(new_ids.get(x.source), new_ids.get(x.target)): x for x in before.pairs}
    later = {(x.source, x.target): x for x in after.pairs}
    for source in new_ids.values():
        for target in new_ids.values():
            was, now = earlier.get((source, target)), later.get((source, target))
            subject = f"{node} {pair_label(source, target)}".strip()
            if was and now:
                yield from _facts(subject, _about_pair(was), _about_pair(now))
            yield from _figures(subject, was, now)


def machines(saved: Result | NodesResult) -> list[Result]:
    return [saved] if isinstance(saved, Result) else [x.result for x in saved.nodes if x.result]


def match_devices(before: Sequence[DeviceResult], after: Sequence[DeviceResult]) -> list[Match]:
    """The same card, whatever its number; else the same number; else the only one on each side."""
    left, found = dict(enumerate(before)), dict[int, DeviceResult]()
    keys: list[Callable[[DeviceResult], Hashable]] = [lambda x: x.uuid, lambda x: x.id]
    if len(before) == len(after) == 1:
        keys.append(lambda _: True)
    for key in keys:
        for place, device in enumerate(after):
            same = (at for at, each in left.items() if key(each) == key(device))
            if place not in found and key(device) and (at := next(same, None)) is not None:
                found[place] = left.pop(at)
    matched: list[Match] = [(found.get(place), device) for place, device in enumerate(after)]
    return matched + [(device, None) for device in left.values()]


def side_by_side(
    before: Mapping[Key, T], after: Mapping[Key, T]
) -> Iterator[tuple[Key, T | None, T | None]]:
    return ((key, before.get(key), after.get(key)) for key in {**before, **after})


def _figures(
    subject: str, *sides: DeviceResult | PairResult | None, on_cpu: bool = False
) -> Iterator[Change]:
    before, after = (_by_name(side.measurements if side else ()) for side in sides)
    return (change(subject, old, new, on_cpu=on_cpu) for _, old, new in side_by_side(before, after))


def _by_name(figures: Iterable[Measurement]) -> dict[str, Measurement]:
    return {figure.name: figure for figure in figures}


def _facts(
    subject: str, before: Mapping[str, object], after: Mapping[str, object]
) -> Iterator[Fact]:
    """What one side does not know is no difference."""
    for name, old, new in side_by_side(before, after):
        if None not in (old, new) and old != new:
            yield Fact(subject=subject, name=name, before=str(old), after=str(new))


def _about_machine(result: Result) -> dict[str, object]:
    return {
        "verdict": result.verdict,
        "host": result.host,
        "driver": result.driver_version,
        "gpuvet": result.gpuvet_version,
    }


def _about_device(device: DeviceResult, topology: Topology | None) -> dict[str, object]:
    spec, gpu, counters = device.spec, device.gpu, device.counters_after
    wiring = topology.gpu(device.uuid) if topology else None
    host_link = device.measurement("link.h2d")
    load = host_link.conditions if host_link else None
    watched = [x.conditions.throttle_reasons for x in device.measurements if x.conditions]
    reasons = {each for seen in watched for each in seen or ()}.difference(_ROUTINE_REASONS)
    return {
        "verdict": device.verdict,
        "model": device.name,
        "UUID": device.uuid,
        "engine": spec and spec.engine,
        "library": spec and spec.library,
        "ranks": device.group and device.group.size,
        "power limit": f"{gpu.power_limit_watts:.0f} W" if gpu and gpu.power_limit_watts else None,
        "PCIe link": f"{load.pcie_generation}.0 x{load.pcie_width}"
        if load and load.pcie_generation and load.pcie_width
        else None,
        "throttling": (", ".join(sorted(reasons)) or "none") if watched else None,
        "ECC": {True: "on", False: "off", None: None}[counters.ecc_enabled if counters else None],
        "uncorrected ECC errors": counters and counters.ecc_uncorrected_lifetime,
        "remapped rows": remapped_rows(device),
        "NVLinks up": wiring and len(wiring.nvlinks_up),
        "IOMMU": wiring and wiring.iommu,
    }


def remapped_rows(device: DeviceResult) -> int | None:
    if not (counters := device.counters_after) or counters.rows_remapped_correctable is None:
        return None
    return counters.rows_remapped_correctable + (counters.rows_remapped_uncorrectable or 0)


def _about_pair(pair: PairResult) -> dict[str, object]:
    access = {True: "yes", False: "no", None: None}[pair.peer_access]
    return {"verdict": pair.verdict, "link": pair.link, "peer access": access}
