import json
import pickle
import random
import sys
from pathlib import Path

import numpy as np
import pytest

from decision.core.errors import ConfigError
from decision.providers.local import create
from tests.support.local_models import TEAM, ask, provider_of, run_train, tickets, trained, written

FILE = Path("model/model.npz")


def rewrite(**changes):
    with np.load(FILE) as archive:
        arrays = dict(archive)
    np.savez(FILE, **arrays | {name: change(arrays[name]) for name, change in changes.items()})


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_the_version_follows_the_model():
    first, again, other = (trained(tickets(seed=seed)) for seed in (0, 0, 1))
    assert first[0].version == first[1]["version"] == again[0].version != other[0].version
    assert provider_of("model").version == other[0].version


def test_the_model_holds_none_of_the_text():
    secrets = ["alice@example.com", "bob@example.com"]
    trained([row | {"sender": secrets[index % 2]} for index, row in enumerate(tickets())])
    saved = FILE.read_bytes()
    for word in ("refund", "invoice", "alice", "example"):
        assert word.encode() not in saved and word.encode("utf-32-le") not in saved


@pytest.mark.parametrize(
    "damage",
    [
        lambda: FILE.write_bytes(b""),
        lambda: FILE.write_bytes(FILE.read_bytes()[:-500]),
        lambda: FILE.write_bytes(pickle.dumps(Trap())),
        lambda: np.savez(FILE, weights=np.ones(3)),
        lambda: rewrite(intercepts=lambda array: array + 1),
        lambda: rewrite(intercepts=lambda array: np.array([Trap()])),
    ],
    ids=["empty", "cut", "pickle", "foreign", "edited", "pickle inside"],
)
def test_a_damaged_or_foreign_file_is_refused_and_never_run(damage):
    trained(tickets())
    damage()
    with pytest.raises(ConfigError, match="is damaged, or is not a model from `decision train`"):
        provider_of("model")
    assert not Path("unpickled").exists()


def test_no_flipped_bit_changes_an_answer():
    provider, _ = trained(tickets(9))
    whole, draw, refused = FILE.read_bytes(), random.Random(0), 0
    for _ in range(100):
        damaged = bytearray(whole)
        damaged[draw.randrange(len(whole))] ^= 1 << draw.randrange(8)
        FILE.write_bytes(damaged)
        try:
            assert ask(provider_of("model"), TEAM, "refund") == ask(provider, TEAM, "refund")
        except ConfigError:
            refused += 1
    assert refused > 80


def test_a_model_of_another_format_says_so():
    trained(tickets())
    rewrite(decision_model=lambda _: np.frombuffer(json.dumps({"format": 2}).encode(), np.uint8))
    with pytest.raises(ConfigError, match=r"format 2, .* reads format 1"):
        provider_of("model")


@pytest.mark.parametrize("path", ["absent", ".", "rows.csv"])
def test_a_path_with_no_model_gives_the_command_that_makes_one(path):
    written(tickets())
    with pytest.raises(ConfigError, match=r"is not a folder with a model\.npz: .*decision train"):
        provider_of(path)


def test_a_misspelt_setting_gets_a_suggestion():
    with pytest.raises(ConfigError, match="did you mean 'model'"):
        create({"modle": "model"}, None)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy", None)
    with pytest.raises(ConfigError, match=r'pip install "\.\[local\]"'):
        provider_of("model")


@pytest.mark.parametrize("occupant", ["model", "model/notes.txt", "model/model.npz"])
def test_what_is_not_a_model_is_never_overwritten(occupant):
    Path(occupant).parent.mkdir(exist_ok=True)
    with open(occupant, "wb") as file:
        np.savez(file, weights=np.ones(3))
    before = Path(occupant).read_bytes()
    result = run_train(written(tickets()), "--out", "model")
    assert result.exit_code == 2 and "is not a model's folder" in result.stderr
    assert Path(occupant).read_bytes() == before


def test_a_failed_write_leaves_the_old_model_and_a_good_one_leaves_other_files(monkeypatch):
    old, _ = trained(tickets())
    Path("model/notes.txt").write_text("mine")

    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full_disk)
        result = run_train(written(tickets(seed=1)), "--out", "model")
    assert result.exit_code == 2 and "No space left" in result.stderr
    assert provider_of("model").version == old.version != trained(tickets(seed=1))[0].version
    assert sorted(path.name for path in FILE.parent.iterdir()) == ["model.npz", "notes.txt"]
