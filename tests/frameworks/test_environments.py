from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.frameworks import environments


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(environments, "CACHE", tmp_path)


def test_builds_once_for_each_set_of_pins():
    built = []
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(lambda pin: environments.cached("group", [pin], built.append), ["a==1", "a==2"] * 8))
    assert len(folders) == 2
    assert sorted(built) == sorted(folders)


def test_an_interrupted_build_starts_afresh():
    def interrupted(folder):
        (folder / "half-installed").touch()
        raise OSError("no space left")

    with pytest.raises(OSError):
        environments.cached("group", ["a==1"], interrupted)
    folder = environments.cached("group", ["a==1"], lambda folder: (folder / "installed").touch())
    assert (folder / "installed").exists()
    assert not (folder / "half-installed").exists()
