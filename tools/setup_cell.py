#| include: false
# Set-up for Colab and Kaggle. Where zarrnb is already installed, this cell installs nothing.
import os
import subprocess
import sys
from importlib import metadata, util
from pathlib import Path

SOURCE = ""  # "git+https://…" of your copy of zarrnb, or leave it empty and upload the wheel

if not getattr(util.find_spec("zarrnb"), "origin", None):
    wheels = [*Path().glob("zarrnb-*-any.whl"), *Path("/kaggle/input").rglob("zarrnb-*-any.whl")]
    if not (SOURCE or wheels):
        raise RuntimeError(
            "zarrnb is not installed. Set SOURCE above, or build the wheel with "
            "`python -m pip wheel --no-deps .` in a copy of zarrnb and upload it here."
        )
    target = f"zarrnb[course] @ {SOURCE or max(wheels).resolve().as_uri()}"
    same_jax = [f"jax=={found.version}" for found in metadata.distributions(name="jax")]
    pip = [sys.executable, "-m", "pip", "install", "-q", target, *same_jax]
    if (done := subprocess.run(pip, capture_output=True, text=True)).returncode:
        raise RuntimeError(f"pip could not install {target}:\n{done.stderr}")

# On some CPUs, these versions of JAX multiply by outdated weights unless XNNPACK is off.
if metadata.version("jax") in ("0.7.2", "0.8.0", "0.8.1"):
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_use_xnnpack=false"
