"""PyTorch on a real GPU. The contract suite also runs on it."""

import json

import pytest

from gpuvet.model.group import COLLECTIVES, SHARDINGS
from support.commands import gpuvet

pytestmark = pytest.mark.gpu


def test_one_nccl_rank_verifies_everything_and_shows_no_bus_bandwidth(ranks):
    # --force, as other tests keep a context open on the GPU.
    done = gpuvet("bench", "collective", "embedding", "--ranks", 1, "--force", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    (device,) = json.loads(done.stdout)["devices"]
    assert device["group"]["library"].startswith("NCCL 2.")
    figures = {each["name"]: each["value"] for each in device["measurements"]}
    assert set(figures) == {f"collective.{name}.latency" for name in COLLECTIVES} | {
        f"embedding.{sharding}.{figure}"
        for sharding in SHARDINGS
        for figure in ("lookups", "shard", "memory")
    }
    for sharding in SHARDINGS:
        assert figures[f"embedding.{sharding}.memory"] > 2 * figures[f"embedding.{sharding}.shard"]
