"""The description of an artifact that `compile` and `inspect` print."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rich.filesize import decimal

import armlet
from armlet.cli.display import port_fields, show, show_ports, show_table


def artifact_fields(artifact: armlet.Artifact) -> dict[str, Any]:
    manifest = artifact.manifest
    return {
        "path": str(artifact.path),
        "name": manifest.name,
        "target": manifest.target,
        "architecture": manifest.architecture,
        "features": manifest.features,
        "files": sorted(manifest.files),
        "inputs": [port_fields(port) for port in manifest.inputs],
        "outputs": [port_fields(port) for port in manifest.outputs],
        "code_bytes": manifest.code_bytes,
        "weight_bytes": manifest.weight_bytes,
        "workspace_bytes": manifest.workspace_bytes,
        "scratch_bytes": manifest.scratch_bytes,
        "state_bytes": manifest.state_bytes,
    }


def show_artifact(artifact: armlet.Artifact) -> None:
    manifest, path = artifact.manifest, artifact.path
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    files = ", ".join(sorted(manifest.files))
    show(f"{path}: {files} for {manifest.target} ({manifest.architecture})", "bold")
    show_ports(manifest.inputs, manifest.outputs)
    show()
    scratch = f"and {decimal(manifest.scratch_bytes)} for each thread"
    sizes = [
        ("code", decimal(manifest.code_bytes), ""),
        ("weights", decimal(manifest.weight_bytes), ""),
        ("workspace", decimal(manifest.workspace_bytes), scratch),
    ]
    if manifest.state_bytes:
        sizes.append(("state", decimal(manifest.state_bytes), "kept between runs, in two copies"))
    show_table(sizes, "<><")
