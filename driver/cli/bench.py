"""armlet bench"""

from __future__ import annotations

from typing import Annotated

import numpy as np
import typer

from armlet.cli import options
from armlet.cli.display import show, show_json, show_table
from armlet.cli.subject import Runnable


def bench(
    subject: options.Subject,
    files: options.Files = None,
    runs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop after N timed runs.")
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(min=0, metavar="S", help="Stop after S seconds. Without --runs, 1."),
    ] = None,
    pixel_range: options.PixelRange = None,
    mean: options.Mean = None,
    std: options.Std = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    threads: options.Threads = 1,
    target: options.Target = None,
    shapes: options.Shapes = None,
    constants: options.Constants = None,
    signature: options.Signature = None,
    no_optimize: options.NoOptimize = False,
    as_json: options.Json = False,
) -> None:
    """Time a model or an artifact: loading, first run and later runs."""
    normalization = options.parse_normalization(pixel_range, mean, std)
    reading = options.parse_reading(shapes, constants, signature)
    runnable = Runnable(subject, reading, target, optimize=not no_optimize)
    inputs = runnable.read_inputs(files, seed, normalization)

    # There is no progress bar here, since drawing it would compete with the runs.
    with runnable.open(device, threads) as session:
        manifest, measured = session.manifest, session.benchmark(inputs, runs, seconds)

    median, slow = np.percentile(measured.run_seconds, [50, 90]).tolist()
    times = [
        ("load", "load_seconds", measured.load_seconds),
        ("first run", "first_run_seconds", measured.first_run_seconds),
        ("median", "median_seconds", median),
        ("90th percentile", "p90_seconds", slow),
    ]
    count = len(measured.run_seconds)
    if as_json:
        show_json(
            {
                "name": manifest.name,
                "target": manifest.target,
                "device": device,
                "emulated": measured.emulated,
                "threads": measured.threads,
                "runs": count,
                **{key: value for _, key, value in times},
            }
        )
        return
    amounts = f"{_counted(measured.threads, 'thread')}, {_counted(count, 'run')}"
    show(f"{manifest.name} for {manifest.target}: {amounts}", "bold")
    mark = "emulated" if measured.emulated else ""
    show_table([(title, f"{value * 1000:,.4f} ms", mark) for title, _, value in times], "<><")
    if measured.emulated:
        show("Emulated times say nothing about real hardware.")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
