"""An embedding table as a DTensor, sharded by rows and by columns, forward and backward."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.nn.functional import embedding

from gpuvet.benchmarks.distributed.checks import prove_checker, require_equal
from gpuvet.benchmarks.distributed.rank import Doing
from gpuvet.benchmarks.distributed.table import Table, default_table, shards_on
from gpuvet.benchmarks.figures import summarise
from gpuvet.engines.protocol import OutOfMemoryError
from gpuvet.engines.torch.peak import peak_growth
from gpuvet.engines.torch.team import Team
from gpuvet.model.group import SHARDINGS
from gpuvet.model.result import Incident, Measurement
from gpuvet.model.text import plural
from gpuvet.model.units import format_bytes

_LOOKUPS_ON_GPU, _LOOKUPS_ON_CPU = 65536, 8192
_SAMPLES, _MEMORY_SAMPLES = 7, 3
_COPIES = 6  # of the table and of a step's output, with the unsharded ones that verify them


class Sharded:
    """A table in shards, and the same table whole, as plain PyTorch would hold it."""

    def __init__(
        self, team: Team, mesh: DeviceMesh, table: Table, axis: int, padding: int | None, seed: int
    ) -> None:
        self._team, self._mesh, self._axis, self._padding = team, mesh, axis, padding
        self._random = np.random.default_rng(seed)
        self.what = f"the {table} table sharded by {SHARDINGS[axis]}"
        # Each rank builds it for itself, so the reference does not depend on any collective.
        down, across = (self._tensor(self._random.standard_normal(n, np.float32)) for n in table)
        self._whole = torch.outer(down, across).requires_grad_()
        shard = self._own(self._whole.detach()).clone(memory_format=torch.contiguous_format)
        self.shard_bytes = shard.nbytes
        self._weight = DTensor.from_local(
            shard, mesh, [Shard(axis)], shape=self._whole.shape, stride=self._whole.stride()
        ).requires_grad_()

    def verified_step(self, lookups: int, measure: Callable[[Callable[[], None]], float]) -> float:
        """What `measure` says of one step. Its output and its gradient must both be exact."""
        rows, columns = self._whole.shape
        ids = self._random.integers(rows, size=lookups)
        # Each shard's first and last row is among them, and so is the padding.
        edges = np.arange(0, rows, -(-rows // self._team.size))
        ids[: 2 * len(edges) + 1] = [*edges, *(edges - 1) % rows, self._padding or 0]
        indices = self._tensor(ids)
        # Small whole numbers add up exactly in any order.
        down, across = (
            self._random.integers(1, 4, n).astype(np.float32) for n in (lookups, columns)
        )
        upstream = torch.outer(self._tensor(down), self._tensor(across))
        results: list[Tensor] = []
        figure = measure(lambda: results.extend(self._step(indices, upstream)))

        output, gradient = results
        expected = embedding(indices, self._whole, self._padding)
        (whole_gradient,) = torch.autograd.grad(expected, self._whole, upstream)
        require_equal(output, expected.detach(), f"the output of {self.what}", ("lookup", "column"))
        what = f"its shard of the gradient of {self.what}"
        require_equal(gradient, self._own(whole_gradient), what, ("row", "column"))
        prove_checker(output)
        return figure

    def _step(self, indices: Tensor, upstream: Tensor) -> tuple[Tensor, Tensor]:
        """As in tensor parallelism: all ranks have the same indices, and get the whole output."""
        mesh, weight = self._mesh, self._weight
        found = embedding(DTensor.from_local(indices, mesh, [Replicate()]), weight, self._padding)
        output = found.redistribute(mesh, [Replicate()]).to_local()
        (gradient,) = torch.autograd.grad(output, weight, upstream)
        # An optimiser needs the gradient laid out as the table is.
        return output.detach(), gradient.redistribute(mesh, weight.placements).to_local()

    def _own(self, whole: Tensor) -> Tensor:
        return whole.chunk(self._team.size, self._axis)[self._team.rank]

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self._team.device.where)


def run(team: Team, seed: int, table: Table | None) -> Iterator[Doing | Measurement | Incident]:
    yield Doing("embedding", "the start of the embedding")
    ranks, device = team.size, team.device
    table = table or default_table(ranks, is_cpu=device.is_cpu)
    lookups = _LOOKUPS_ON_CPU if device.is_cpu else _LOOKUPS_ON_GPU
    needed = _COPIES * (table.size_bytes + Table(lookups, table.columns).size_bytes)
    if needed > (free := team.least_free_bytes()):
        raise OutOfMemoryError(
            f"verifying a {table} table takes {format_bytes(needed)} a rank, and one may use only "
            f"{format_bytes(free)}. Choose a smaller one with --table"
        )
    mesh = init_device_mesh(device.kind, (ranks,))
    for axis, sharding in enumerate(SHARDINGS):
        test, build = f"embedding.{sharding}", partial(Sharded, team, mesh, axis=axis, seed=seed)
        for small, padding in _awkward_cases(ranks):
            sharded = build(table=small, padding=padding)
            yield Doing(test, sharded.what)
            sharded.verified_step(4 * small.rows, team.time)
        if not shards_on(table[axis], ranks):
            detail = f"{plural(table[axis], sharding[:-1])} would leave one of {ranks} ranks none"
            yield Incident(test=test, kind="skipped", detail=detail)
            continue
        sharded = build(table=table, padding=table.rows // 2)
        yield Doing(test, sharded.what)
        yield from _figures(
            team, sharded, test, lookups, f"{table} fp32, {lookups:,} lookups a step"
        )


def _awkward_cases(ranks: int) -> list[tuple[Table, int | None]]:
    """Even and uneven shards, with the padding index nowhere, in the first and in the last."""
    n = ranks
    # They differ in rows, and so in lookups: older versions of PyTorch cache a step by its shapes.
    return [
        (Table(4 * n, 2 * n), None),
        (Table(5 * n, 2 * n), 0),
        (Table(8 * n - 1, 3 * n - 1), None),
        (Table(9 * n - 1, 3 * n - 1), 9 * n - 2),
    ]


def _figures(
    team: Team, sharded: Sharded, test: str, lookups: int, method: str
) -> Iterator[Measurement]:
    step = partial(sharded.verified_step, lookups)
    seconds = team.slowest([step(team.time) for _ in range(2 + _SAMPLES)][2:])
    yield summarise(f"{test}.lookups", "lookups/s", [lookups / each for each in seconds], method)
    # PyTorch's own threads can free the last step's tensors during this one, which hides its need.
    growth = int(max(step(partial(peak_growth, team.device)) for _ in range(_MEMORY_SAMPLES)))
    shard, peak, is_unknown = team.largest(
        [sharded.shard_bytes, sharded.shard_bytes + growth, int(growth <= 0)]
    )
    yield summarise(f"{test}.shard", "bytes", [shard], "the largest shard of the table")
    if not is_unknown:
        yield summarise(f"{test}.memory", "bytes", [peak], "that shard, and the most a step took")
