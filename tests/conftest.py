from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Real imagery, labels and peer models, which are not ours to commit."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared, which is not part of the repository")
    return folder


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command in this process; gives its exit code, stdout and stderr."""
    from types import SimpleNamespace

    from skytally.cli.app import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["skytally", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code
        if isinstance(code, str):
            code, err = 1, err + code
        return SimpleNamespace(code=code or 0, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def park():
    """The demo's synthetic car park."""
    from skytally.imagery.synthetic import draw_car_park

    return draw_car_park()


@pytest.fixture(scope="session")
def builtin():
    from skytally import load_detector

    return load_detector()
