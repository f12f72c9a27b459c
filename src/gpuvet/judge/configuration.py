"""How a machine is set up, against how its like are: versions, counts and link speeds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuvet.judge.host_link import link_under_load
from gpuvet.model.finding import Blame, Finding, Verdict
from gpuvet.model.gpu import is_instinct
from gpuvet.model.host import GpuCensus, NetworkPort
from gpuvet.model.result import DeviceResult, PcieLink, Result
from gpuvet.model.text import listed, plural

Value = int | str
# For each setting, this gives the value of each part. The machine as a whole is the part "".
Configuration = dict[str, dict[str, Value]]

_GPU_COUNT = "GPU count"
_PORT_COUNT = "active port count"
_PORT_SPEEDS = "port speeds"
_MOST_VALUES_NAMED = 3

_VERSION_ADVICE = "Install the same version on all nodes, unless the difference is intended."
_ECC_ADVICE = "Set it alike on all nodes (on NVIDIA's cards, 'nvidia-smi -e'), and reset the GPU."
_LINK_ADVICE = "Reseat the card, and look at the slot's settings in the BIOS."
_PORT_ADVICE = "Look at the ports with ibstat, and at their cables."
_ADVICE_AND_BLAME = {
    "driver": (_VERSION_ADVICE, Blame.SOFTWARE),
    "VBIOS": (_VERSION_ADVICE, Blame.SOFTWARE),
    "adapter firmware": (_VERSION_ADVICE, Blame.SOFTWARE),
    "ECC": (_ECC_ADVICE, Blame.SETTING),
    "PCIe link": (_LINK_ADVICE, None),
    "active NVLink count": ("'gpuvet topo' shows which links are down.", None),
    _GPU_COUNT: ("Look for the card with lspci, and for its faults with 'gpuvet history'.", None),
    _PORT_COUNT: (_PORT_ADVICE, None),
    _PORT_SPEEDS: (_PORT_ADVICE, None),
}


class Difference(NamedTuple):
    setting: str
    parts: list[str]
    value: Value
    usual: list[Value]  # It is empty if no value is that of most machines.

    @property
    def is_missing_part(self) -> bool:
        """Whether the machine has fewer GPUs or ports than is usual."""
        if self.setting not in (_GPU_COUNT, _PORT_COUNT) or not self.usual:
            return False
        return int(self.value) < int(self.usual[0])

    def finding(self, verdict: Verdict, elsewhere: str) -> Finding:
        """`elsewhere` follows the usual value, as in `in the baseline`."""
        fact = f"{self.setting}: {self.value}"
        if parts := listed(self.parts):
            fact += f" on {parts}"
        if self.usual:
            summary = f"{fact}, against {listed(self.usual[:_MOST_VALUES_NAMED], 'or')} {elsewhere}"
        else:
            summary = f"{fact}, with no one value {elsewhere}"
        advice, blame = _ADVICE_AND_BLAME[self.setting]
        return Finding(
            test="configuration", verdict=verdict, summary=summary, advice=advice, blame=blame
        )


class UsualValues:
    """The values that more than half of some machines have, on any of their parts.

    The parts of one machine may rightly differ, as the VBIOS can from socket to socket.
    """

    def __init__(self, configurations: Sequence[Configuration]) -> None:
        machines = Counter[str]()
        holders: defaultdict[str, Counter[Value]] = defaultdict(Counter)
        for configuration in configurations:
            for setting, by_part in configuration.items():
                machines[setting] += 1
                holders[setting].update(dict.fromkeys(by_part.values(), 1))
        self._usual = {
            setting: [value for value, count in counts.items() if 2 * count > machines[setting]]
            for setting, counts in holders.items()
        }

    def differences(self, configuration: Configuration) -> list[Difference]:
        """What only one side knows is no difference."""
        found = []
        for setting, by_part in configuration.items():
            if setting not in self._usual:
                continue
            usual = self._usual[setting]
            parts = defaultdict(list)
            for part, value in by_part.items():
                if value not in usual:
                    parts[value].append(part)
            found += [Difference(setting, names, value, usual) for value, names in parts.items()]
        if any(difference.setting == _PORT_COUNT for difference in found):
            # The speeds are listed with their counts, so they would only say the same again.
            return [difference for difference in found if difference.setting != _PORT_SPEEDS]
        return found


def against_other_nodes(results: Sequence[Result | None]) -> list[tuple[Finding, ...]]:
    """The findings of each node, in the same order. Only nodes with the same GPUs are compared."""
    configurations = [configuration_of(result) if result else {} for result in results]
    kinds = [gpu_models(result) if result else frozenset() for result in results]
    by_kind = defaultdict(list)
    for kind, configuration in zip(kinds, configurations, strict=True):
        by_kind[kind].append(configuration)
    usual_values = {kind: UsualValues(alike) for kind, alike in by_kind.items()}
    findings = []
    for kind, configuration in zip(kinds, configurations, strict=True):
        # Nodes without GPUs, such as those for storage and for logins, need not be alike.
        differences = usual_values[kind].differences(configuration) if kind else []
        elsewhere = f"on most of the {plural(len(by_kind[kind]), 'node')} with these GPUs"
        findings.append(tuple(found.finding(Verdict.WARN, elsewhere) for found in differences))
    return findings


def gpu_models(result: Result) -> frozenset[str]:
    return frozenset(device.gpu.name for device in result.devices if device.gpu and device.gpu.name)


def configuration_of(result: Result) -> Configuration:
    """It is empty for a result of the first release, which did not record the machine's."""
    configuration: defaultdict[str, dict[str, Value]] = defaultdict(dict)
    for setting, part, value in _settings(result):
        if value is not None:
            configuration[setting][part] = value
    return dict(configuration)


def _settings(result: Result) -> Iterator[tuple[str, str, Value | None]]:
    evidence = result.host_evidence
    if evidence is None:
        return
    yield "driver", "", result.driver_version
    if evidence.gpus:
        yield _GPU_COUNT, "", _gpu_count(evidence.gpus)
    if evidence.network_ports is not None:
        active = [port for port in evidence.network_ports if port.is_active]
        yield _PORT_COUNT, "", len(active)
        yield _PORT_SPEEDS, "", _speeds(active) or None
        for port in evidence.network_ports:
            yield "adapter firmware", port.adapter, port.firmware_version
    for device in result.devices:
        if device.board:
            yield "VBIOS", device.label, device.board.vbios_version
        if link := _pcie_link(device):
            yield "PCIe link", device.label, str(link)
        # MIG turns a card's NVLinks off.
        if device.status and device.status.nvlinks and not device.status.mig_enabled:
            yield "active NVLink count", device.label, device.status.nvlinks.up
        if device.counters_after and device.counters_after.ecc_enabled is not None:
            yield "ECC", device.label, "on" if device.counters_after.ecc_enabled else "off"


def _gpu_count(census: GpuCensus) -> int | None:
    """That of the whole machine, whichever were tested. In a job, the driver may hide the rest."""
    amd_cards = census.amd.cards if census.amd else 0
    if census.cards_on_bus or amd_cards:
        return (len(census.cards_on_bus) or len(census.states_in_driver)) + amd_cards
    return None if census.in_slurm_job else len(census.states_in_driver)


def _speeds(ports: Sequence[NetworkPort]) -> str:
    counts = Counter(port.rate_gigabits_per_second or 0 for port in ports)
    return " + ".join(f"{counts[rate]} × {rate:g} Gb/s" for rate in sorted(counts, reverse=True))


def _pcie_link(device: DeviceResult) -> PcieLink | None:
    """An idle card drops its generation but keeps its lanes, so busy and idle ones read alike."""
    generation = device.gpu.pcie_max_generation if device.gpu else None
    width = device.status.pcie_width if device.status else None
    if device.is_amd and not is_instinct(device.name):
        width = None  # Only a Radeon drops its lanes too.
    if loaded := link_under_load(device):
        width = loaded.width
    return PcieLink(generation, width) if generation and width else None
