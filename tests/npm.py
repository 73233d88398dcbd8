"""The Node packages that a test needs, installed beside it on first use."""

import shutil
import subprocess

import pytest
from filelock import FileLock


def install_packages(folder):
    """Those of the folder's package.json. Returns its `node_modules`."""
    if not shutil.which("npm"):
        pytest.skip("Node is not installed")
    (modules := folder / "node_modules").mkdir(exist_ok=True)
    with FileLock(modules / ".installing"):
        if not (modules / ".package-lock.json").exists():
            install = ["npm", "install", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
            if (done := subprocess.run(install, cwd=folder, capture_output=True, text=True)).returncode:
                pytest.skip(f"The packages of {folder.name} could not be installed: {done.stderr}")
    return modules
