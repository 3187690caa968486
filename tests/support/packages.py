"""Real packages that build and install with no index."""

import inspect
import json
import zipfile
from pathlib import Path


def write_wheel(folder, name, version, files, requires=(), scripts=""):
    path = Path(folder) / f"{name}-{version}-py3-none-any.whl"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nProvides-Extra: vllm"]
    metadata += [f"Requires-Dist: {each}" for each in requires]
    about = {
        "METADATA": "\n".join(metadata) + "\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": f"[console_scripts]\n{scripts}\n",
        "RECORD": "",
    }
    files = {**files, **{f"{name}-{version}.dist-info/{key}": text for key, text in about.items()}}
    with zipfile.ZipFile(path, "w") as archive:
        for inner, text in files.items():
            archive.writestr(inner, text)
    return path


def project_files(requires, source="VALUE = 1"):
    """A package named `layer`, which holds its own build back end."""
    backend = f"""
import zipfile
from pathlib import Path
{inspect.getsource(write_wheel)}
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    files = {{"layer.py": Path("src/layer.py").read_text()}}
    return write_wheel(wheel_directory, "layer", "1.0", files, {json.dumps(requires)}).name
"""
    pyproject = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    return {"pyproject.toml": pyproject, "backend.py": backend, "src/layer.py": source}
