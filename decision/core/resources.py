"""Where the folders that ship beside the code are."""

from pathlib import Path


def shipped(folder: str) -> Path:
    """`migrations` or `config`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / folder if (package / folder).is_dir() else package.parent / folder
