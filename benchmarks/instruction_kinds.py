"""Which kinds of machine instruction a training step runs, and which of them `check` verifies.

    python benchmarks/instruction_kinds.py FOLDER

It needs ncu and PyTorch, and counts the opcodes that really ran. Two kinds of `check`'s kernels
count, since their results are verified: the probes of each SM, and cuBLAS's kernels in the sweep of
a quick check. The kernels that fill and compare memory do not. The target is that all but five are
verified, and it exits with 1 if that is missed.

It takes about two minutes, and ncu prints a line for each launch. The reports of the three parts
take 240 MB in FOLDER, and a run that was cut short goes on with the part that it did not finish.
"""

import csv
import re
import subprocess
import sys
from pathlib import Path

MOST_MISSING = 5
METRIC = "sass__inst_executed_per_opcode"
# With one metric, a launch takes two passes: one finds the functions that run, and one counts.
PROFILE = ["ncu", f"--metrics={METRIC}", "--clock-control=none", "--cache-control=none"]
# A report also holds a count for each address, which can be too long for a field of CSV.
PRINT = ["ncu", f"--metrics={METRIC}", "--csv", "--page=raw", "--print-metric-instances=details"]
# The last field picks the first launch of each kernel with each size of grid.
EACH_KERNEL_ONCE = ["--kernel-name-base=mangled", "--kernel-id=:::1"]
EACH_OF_CUBLAS_ONCE = [
    "--kernel-name-base=mangled",
    "--kernel-id=::regex:^(?!fill$|compare$|check_in_fp):1",
]
EVERY_PROBE = ["--kernel-name=probe"]


def train():
    """One bf16 step, with AdamW, of a small transformer and of a convolutional net."""
    import torch
    from torch import nn

    layer = nn.TransformerEncoderLayer(512, 8, 2048, activation="gelu", batch_first=True)
    transformer = nn.Sequential(nn.Embedding(8000, 512), layer, nn.Linear(512, 8000))
    convolutional = nn.Sequential(
        nn.Conv2d(3, 64, 7, stride=2, padding=3),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.MaxPool2d(3, stride=2),
        nn.Conv2d(64, 128, 3, padding=1),
        nn.BatchNorm2d(128),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, 100),
    )
    parameters = [*transformer.cuda().parameters(), *convolutional.cuda().parameters()]
    optimizer = torch.optim.AdamW(parameters)
    tokens = torch.randint(8000, (8, 512)).cuda()
    images = torch.randn(16, 3, 128, 128).cuda()
    labels = torch.randint(100, (16,)).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        loss = nn.functional.cross_entropy(transformer(tokens).flatten(0, 1), tokens.flatten())
        loss += nn.functional.cross_entropy(convolutional(images), labels)
    loss.backward()
    nn.utils.clip_grad_norm_(parameters, 1.0)
    optimizer.step()
    torch.cuda.synchronize()


def probe():
    from gpuvet.benchmarks.sms import Examination
    from gpuvet.engines.cuda.opening import open_engine

    prober = open_engine().prober()
    examination = Examination(prober, "counted", seed=1, effort=1)
    for instruction in prober.probes:
        examination.run(instruction)


def multiply():
    from gpuvet.benchmarks.sweep import sweep
    from gpuvet.engines.cuda.opening import open_engine

    list(sweep(open_engine(), "quick"))


def opcodes_in(table):
    """The opcodes in ncu's raw page as CSV, where a launch has `35 (IMAD: 32; EXIT: 3)`."""
    lines = [line for line in table.splitlines() if line.startswith('"')]
    launches = [row for row in csv.DictReader(lines) if row["ID"]]  # The row of units has no ID.
    if not launches:
        raise ValueError("ncu profiled no kernel")
    opcodes = set()
    for launch in launches:
        counts = re.findall(r"(\w+): ([\d,]+)", launch[METRIC])
        if not counts:
            # Leaving the kernel out could hide a kind that only this kernel runs.
            raise ValueError(f"ncu counted nothing in {launch['Kernel Name']}")
        opcodes.update(opcode for opcode, count in counts if count != "0")
    return opcodes


def count(work, kernels, folder):
    report = folder / f"{work.__name__}.ncu-rep"
    if not report.exists():
        draft = folder / "unfinished.ncu-rep"
        program = [sys.executable, __file__, "--part", work.__name__]
        export = [f"--export={draft}", "--force-overwrite"]
        subprocess.run([*PROFILE, *kernels, *export, *program], check=True)
        draft.rename(report)
    found = opcodes_in(subprocess.check_output([*PRINT, f"--import={report}"], text=True))
    print(f"{work.__name__} ran {len(found)} kinds:", *sorted(found), flush=True)
    return found


def compare(training, probed, multiplied):
    """Print what is verified, and give the exit code."""
    verified = probed | multiplied
    for verifier, found in (("The probes", probed), ("All of check's tests", verified)):
        missing = ", ".join(sorted(training - found)) or "none"
        print(f"{verifier} verify {len(training & found)} of {len(training)}. Missing: {missing}.")
    return 1 if len(training - verified) > MOST_MISSING else 0


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    training = count(train, EACH_KERNEL_ONCE, folder)
    probed = count(probe, EVERY_PROBE, folder)
    multiplied = count(multiply, EACH_OF_CUBLAS_ONCE, folder)
    return compare(training, probed, multiplied)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--part", name]:
            {"train": train, "probe": probe, "multiply": multiply}[name]()
        case [folder] if not folder.startswith("-"):
            sys.exit(main(Path(folder)))
        case _:
            sys.exit(__doc__)
