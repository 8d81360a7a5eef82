#!/usr/bin/env python3
"""Measures how numagrad scales on this machine, and writes one report in Markdown.

It runs `topology`, a sweep of solver steps, and training on 1 to N domains, with placement and without.
A run on k domains is confined to the CPUs of the first k. Needs only build/numagrad and Python 3.8.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Scale:
    """How much is measured."""

    parameters: int
    rules: tuple[str, ...]
    precisions: tuple[str, ...]
    samples_per_thread: int
    iterations: int
    repeats: int


FULL = Scale(400_000_000, ("SGD", "AdamW", "LAMB"), ("fp32", "mixed", "split", "compact"), 16, 60, 3)
SHORT = Scale(1_000_000, ("SGD",), ("fp32", "split"), 2, 6, 1)


@dataclass(frozen=True)
class Slice:
    """The first few domains of the machine's plan."""

    domains: int
    threads: int
    cpus: frozenset[int]


class Numagrad:
    def __init__(self, program: Path) -> None:
        self.program = program
        self.notes: dict[str, None] = {}  # Each once, in order.

    def run(self, *arguments: object, on: Slice | None = None) -> str:
        command = [str(self.program), *map(str, arguments)]
        if on:
            command = ["taskset", "-c", ",".join(map(str, sorted(on.cpus))), *command]
            command += ["--domains", str(on.domains), "--threads", str(on.threads)]
        print("==>", *command[3 if on else 0 :], file=sys.stderr)
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        self.notes.update((line, None) for line in result.stderr.splitlines() if line.startswith("Note: "))
        if result.returncode != 0:
            raise subprocess.CalledProcessError(result.returncode, command, result.stdout, result.stderr)
        return result.stdout

    def json(self, *arguments: object, on: Slice | None = None) -> Any:
        return json.loads(self.run(*arguments, "--json", on=on))


def slices_of(plan: list[dict[str, Any]]) -> list[Slice]:
    return [
        Slice(
            domains=count,
            threads=sum(domain["threads"] for domain in plan[:count]),
            cpus=frozenset(cpu for domain in plan[:count] for cpu in domain["cpus"] + domain["input_cpus"]),
        )
        for count in range(1, len(plan) + 1)
    ]


def table(heading: list[str], rows: list[list[object]]) -> str:
    lines = [heading, ["---"] * len(heading), *(list(map(str, row)) for row in rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def scaling(speeds: dict[Slice, float], on: Slice) -> str:
    """Speed for each thread, as a share of that on one domain."""
    first = next(iter(speeds))
    return f"{speeds[on] / on.threads / (speeds[first] / first.threads):.0%}"


def machine_section(numagrad: Numagrad, split: list[object]) -> str:
    try:
        drawing = numagrad.run("topology", "--measure", "--verify", *split)
    except subprocess.CalledProcessError as failure:  # Misplaced pages are a finding, and the rest still is.
        drawing = (failure.stdout or numagrad.run("topology", *split)) + "\n" + failure.stderr
    return f"## Machine\n\n```\n{drawing}```"


def step_section(numagrad: Numagrad, slices: list[Slice], scale: Scale) -> str:
    rows: list[list[object]] = []
    for rule, precision in itertools.product(scale.rules, scale.precisions):
        bench = ["bench", "--type", rule, "--precision", precision, "--params", scale.parameters]
        speeds = {}
        for on in slices:
            placed, unplaced = numagrad.json(*bench, on=on), numagrad.json(*bench, "--no-bind", on=on)
            speeds[on] = 1 / placed["median_ms"]
            figures = [f"{placed['median_ms']:.2f}", f"{placed['limit_fraction']:.0%}", scaling(speeds, on)]
            rows.append([rule, precision, on.domains, *figures, f"{unplaced['median_ms']:.2f}"])
    heading = ["Rule", "Precision", "Domains", "ms", "Of the memory limit", "Scaling efficiency"]
    return f"## One solver step, {scale.parameters:,} parameters\n\n" + table(
        [*heading, "ms without placement"], rows
    )


def write_standard_run(folder: Path, batch: int) -> Path:
    """Six 3x3 convolutions and two inner products on constant 3x32x32 input: 5.4M parameters, no files."""
    filler = 'weight_filler { type: "msra" }'
    layers = [
        'layer { name: "data" type: "DummyData" top: "b0" top: "label" dummy_data_param {'
        f" shape {{ dim: {batch} dim: 3 dim: 32 dim: 32 }} shape {{ dim: {batch} }}"
        ' data_filler { type: "constant" value: 0.5 } data_filler { type: "constant" } } }'
    ]
    stages: list[tuple[str, str]] = []
    for width in (64, 128, 256):
        conv = ("Convolution", f"convolution_param {{ num_output: {width} kernel_size: 3 pad: 1 {filler} }}")
        stages += [conv, ("ReLU", ""), conv, ("ReLU", "")]
        stages.append(("Pooling", "pooling_param { pool: MAX kernel_size: 2 stride: 2 }"))
    stages += [("InnerProduct", f"inner_product_param {{ num_output: 1024 {filler} }}"), ("ReLU", "")]
    stages.append(("InnerProduct", f"inner_product_param {{ num_output: 10 {filler} }}"))
    for i, (kind, options) in enumerate(stages):
        layers.append(f'layer {{ name: "b{i + 1}" type: "{kind}" bottom: "b{i}" top: "b{i + 1}" {options} }}')
    bottoms = f'bottom: "b{len(stages)}" bottom: "label"'
    layers.append(f'layer {{ name: "loss" type: "SoftmaxWithLoss" {bottoms} top: "loss" }}')
    (folder / "net.prototxt").write_text("\n".join(layers))
    solver = folder / "solver.prototxt"
    solver.write_text(
        'net: "net.prototxt" type: "SGD" base_lr: 0.0001 momentum: 0.9 lr_policy: "fixed" max_iter: 1'
    )
    return solver


def training_speed(numagrad: Numagrad, solver: Path | None, on: Slice, scale: Scale, *flags: str) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        solver = solver or write_standard_run(folder, scale.samples_per_thread * on.threads)
        settings = {
            "max_iter": scale.iterations,
            "display": scale.iterations // 6,
            "snapshot": 0,
            "snapshot_prefix": folder / "run",  # Whatever is saved stays clear of the user's snapshots.
        }
        overrides = [f"--set={field}={value}" for field, value in settings.items()]
        numagrad.run("train", "--solver", solver, "--metrics", folder / "metrics", *overrides, *flags, on=on)
        events = [json.loads(line) for line in (folder / "metrics").read_text().splitlines()]
    speeds = [event["samples_per_s"] for event in events if event["event"] == "train"]
    return float(statistics.median(speeds[1:]))  # The first includes the warm-up.


def training_section(numagrad: Numagrad, slices: list[Slice], scale: Scale, solver: Path | None) -> str:
    runs: dict[tuple[Slice, tuple[str, ...]], list[float]] = {}
    # Repeats go outermost, so that a slow minute falls on every row alike.
    for _, on, flags in itertools.product(range(scale.repeats), slices, [(), ("--no-bind",)]):
        runs.setdefault((on, flags), []).append(training_speed(numagrad, solver, on, scale, *flags))
    placed = {on: statistics.median(runs[on, ()]) for on in slices}
    rows: list[list[object]] = []
    for on in slices:
        unplaced = statistics.median(runs[on, ("--no-bind",)])
        figures = [
            f"{placed[on]:.0f}",
            scaling(placed, on),
            f"{unplaced:.0f}",
            f"{placed[on] / unplaced:.2f}x",
        ]
        rows.append([on.domains, on.threads, *figures])
    work = (
        f"`{solver.name}`, at its own batch"
        if solver
        else f"A VGG-style net, {scale.samples_per_thread} samples a thread"
    )
    heading = [
        "Domains",
        "Threads",
        "Samples/s",
        "Scaling efficiency",
        "Without placement",
        "Gain from placement",
    ]
    return f"## Training\n\n{work}.\n\n" + table(heading, rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=Path("runs/xeon_report.md"), help="default: %(default)s"
    )
    parser.add_argument("--solver", type=Path, help="train this in place of the built-in net")
    parser.add_argument("--domains", type=int, help="go up to this many; default: one for each node")
    parser.add_argument(
        "--short", action="store_true", help="seconds, to test the script; the figures mean little"
    )
    parser.add_argument(
        "--numagrad", type=Path, default=ROOT / "build/numagrad", help="the program to measure"
    )
    options = parser.parse_args()
    if not os.access(options.numagrad, os.X_OK):
        parser.error(f"{options.numagrad} is not built; run scripts/build.sh")

    numagrad = Numagrad(options.numagrad.resolve())
    scale = SHORT if options.short else FULL
    split: list[object] = [] if options.domains is None else ["--domains", options.domains]
    sections: list[str] = []
    try:
        if options.solver:
            numagrad.run("check", "--solver", options.solver)
        slices = slices_of(numagrad.json("topology", *split)["domains"])
        options.output.parent.mkdir(parents=True, exist_ok=True)
        sections.append(f"# {numagrad.run('--version').strip()} on this machine")
        sections.append("Scaling efficiency is the speed for each thread, as a share of that on one domain.")
        sections.append(machine_section(numagrad, split))
        sections.append(step_section(numagrad, slices, scale))
        sections.append(training_section(numagrad, slices, scale, options.solver))
    except subprocess.CalledProcessError as failure:
        print(failure.stderr, end="", file=sys.stderr)
        return 2 if failure.returncode == 2 else 1
    finally:
        if sections:  # Even after a failure, keep what took minutes to measure.
            notes = ["## Notes\n\n```\n" + "\n".join(numagrad.notes) + "\n```"] if numagrad.notes else []
            options.output.write_text("\n\n".join(sections + notes) + "\n")
            print(f"Wrote {options.output}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
